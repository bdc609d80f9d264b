"""Run with TransformerLens 4 on the path. It writes what test_native.py then checks under 3."""

import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import torch

import interp
from probes import InputError
from tests.every_probe import PROBES, comparable
from tests.interp.importers.originals import tokens_of
from tests.native import OPTIONS, native_bridge

assert version("transformer-lens").startswith("4.")
NEW = {"shortformer": {"positional_embedding_type": "shortformer"}, "solu": {"act_fn": "solu_ln"}}

for name, options in (OPTIONS | NEW).items():
    bridge, folder = native_bridge(**options), Path(sys.argv[1], name)
    interp.Recorder(folder / "run", "iid").save(bridge, 0)
    torch.save({"model": bridge.state_dict(), "cfg": bridge.cfg}, folder / "model.pt")
    torch.save(bridge(tokens_of(2, 16)).detach(), folder / "logits.pt")

bridge, folder = native_bridge(), Path(sys.argv[1], "default")
batch = interp.source("dirichlet").sample(16, 16, 0)
for name, probe in PROBES.items():
    comparable(probe(bridge, batch)).to_pickle(folder / name)
report = interp.report.build(bridge, batch)
report.save_json(folder / "findings.json")
assert "CircuitsVis.render" in report.html
with pytest.raises(InputError, match="pip install"):
    interp.load(folder / "run").model()
