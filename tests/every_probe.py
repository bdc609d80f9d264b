"""Each probe as a function of a model and a batch."""

from functools import partial

import pandas as pd

import interp
import probes
from probes.core import iid_tokens


def with_beliefs(batch, count=32):
    """As if its tokens were a pool's, and enough of them."""
    return interp.source("pool", states=batch.states).batch_of(
        iid_tokens(batch.states, count, batch.length, 0).numpy()
    )


def with_groups(batch):
    """Enough sequences of its states and length, in two groups."""
    return with_beliefs(batch).with_groups("half", [0, 1] * 16)


BEHAVIOURAL = {
    "algorithm": partial(probes.algorithm, sequences=16),
    "strategy": probes.strategy,
    "blend": probes.blend,
    "closed_form": probes.closed_form,
    "transitions": lambda model, batch: probes.transitions({0: model, 5: model}, batch),
}
MECHANISTIC = {
    "reliance": probes.reliance,
    "induction": probes.induction,
    "carriers": probes.carriers,
    "counting": probes.counting,
    "selection": lambda model, batch: probes.selection(model, with_groups(batch)),
    "attribution": probes.attribution,
    "logit_lens": probes.logit_lens,
    "decoding": probes.decoding,
    "beliefs": lambda model, batch: probes.beliefs(model, with_beliefs(batch)),
    "steering": lambda model, batch: probes.steering(model, with_beliefs(batch, 64)),
    "patching": probes.patching,
    "circuit": probes.circuit,
    "composition": lambda model, batch: probes.composition(model),
    "token_tables": partial(probes.token_tables, head=(1, 0)),
    "landscape": partial(probes.landscape, iterations=2),
    "resampling": lambda m, b: probes.ablation(m, ["mlp 0", "skip 1"], b, method="resample"),
}
PROBES = BEHAVIOURAL | MECHANISTIC


def comparable(result):
    """A shuffle depends on how the weights are laid out, so it must only have had an effect."""
    frame = result.to_frame()
    frame = frame.drop(columns=frame.filter(like="shuffled").columns)
    if not hasattr(result, "nulls"):
        return frame
    assert result.nulls["shuffled weights"] != result.r2
    return frame[~frame["from"].isin(["shuffled weights", "all nulls"])]


def assert_same_frames(one, other, tolerance=2e-3):
    pd.testing.assert_frame_equal(*map(comparable, (one, other)), atol=tolerance, rtol=tolerance)
