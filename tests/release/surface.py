"""Describes the public interface, so that a release can be pinned and later code held to it.

To pin a release, run `python -m tests.release.surface > tests/release/COMMIT.json` on its commit.
"""

import inspect
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from tempfile import TemporaryDirectory

import pandas as pd
from typer.main import get_command

import interp
import probes
from interp.cli import commands as cli
from interp.cli import report as report_command

BUNDLED = ("bigram", "skip", "trapped", "order-4")
SOURCES = (
    "binary:p=0.2,q=0.3",
    "symmetric:states=3,p=0.2",
    "dirichlet:states=3,order=2,alpha=0.5",
    "iid:states=3",
)


def signature(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
    ]


def signatures():
    found = {}
    for module in (interp, interp.report, probes):
        for name in module.__all__:
            value = getattr(module, name)
            # The constructors of these are internal, or absent.
            is_called = name not in ("Run", "Report", "Result", "Source", "InputError", "report")
            found[f"{module.__name__}.{name}"] = signature(value) if is_called else []
    return found | {"probes.Adapter.log_probs": signature(probes.Adapter.log_probs)}


def members(value, found, owner=None):
    """Adds the fields, methods and frame columns of `value`, and of all that it holds."""
    if isinstance(value, Mapping | tuple | list):
        for each in list(value.values() if isinstance(value, Mapping) else value)[:4]:
            members(each, found, owner)
    elif isinstance(value, pd.DataFrame):
        found |= {f"{owner}[{column}]": [] for column in value.columns}
    elif type(value).__module__.startswith(("probes", "interp")):
        kind = type(value).__name__
        special = ("__getitem__", "__iter__", "__len__", "__float__")
        declared = [field.name for field in fields(value)] if is_dataclass(value) else []
        for name in {*dir(value), *declared}:
            if name in special:
                found[f"{kind}.{name}"] = []
            elif not name.startswith("_") and f"{kind}.{name}" != "Run.source":
                member = getattr(value, name)
                found[f"{kind}.{name}"] = signature(member) if callable(member) else []
                members(member() if name.endswith("_frame") else member, found, f"{kind}.{name}")


def results():
    run = interp.load()
    model, batch = run.model(), run.source.sample(16, 32, seed=1)
    simple = "reliance induction patching circuit counting attribution logit_lens decoding"
    found = {"Run.source": []}
    with TemporaryDirectory() as folder:
        values = [
            run,
            batch,
            *(getattr(probes, name)(model, batch) for name in simple.split()),
            probes.strategy(model, batch, by_position=True),
            probes.closed_form(model, batch),
            probes.ablation(model, (1, 0), batch),
            probes.counterfactuals(batch),
            probes.composition(model),
            probes.token_tables(model, batch, (1, 0)),
            probes.landscape(model, batch[:4], iterations=2),
            probes.transitions([(step, run.model(step)) for step in run.steps[::12]], batch),
            interp.compare({"one": model}, batch),
            interp.attention(model, batch),
            interp.Recorder(folder, "iid"),
            interp.report.build(interp.build_model(2, 8, heads=0), "iid", sequences=8),
        ]
        for value in values:
            members(value, found)
    return found


def flags():
    commands = get_command(cli.app).commands | {"report": get_command(report_command.app)}
    return {
        f"{name} {flag}": [str(parameter.default), parameter.required]
        for name, command in commands.items()
        for parameter in command.params
        for flag in parameter.opts
    }


def keys(value, path=""):
    """Every key's path. The items of a list share one."""
    if isinstance(value, list):
        return {key for each in value for key in keys(each, f"{path}[]")}
    if isinstance(value, dict):
        return {path}.union(*(keys(each, f"{path}.{key}") for key, each in value.items()))
    return {path}


def bundled(name):
    run = interp.load(f"bundled:{name}")
    found = interp.report.build(run).findings
    circuit, moves = found["circuit"], found["transitions"]
    return {
        "keys": sorted(keys(found) | keys(run.config, "config")),
        "verdicts": {
            "closest": found["strategy"]["closest"],
            "reliance": [layer["verdict"] for layer in found["reliance"]],
            "phases": [move["from"] for move in moves[:1]] + [move["to"] for move in moves],
            "orders": [head["order"] for head in found["heads"]],
            "circuit heads": [[head["layer"], head["head"]] for head in circuit["heads"]],
            "circuit edges": [[e["from"], e["to"], e["input"]] for e in circuit["edges"]],
        },
    }


def sources():
    return {spec: sorted(interp.source(spec).model_dump()) for spec in SOURCES}


if __name__ == "__main__":
    described = {
        "signatures": signatures(),
        "results": results(),
        "flags": flags(),
        "sources": sources(),
        "bundled": {name: bundled(name) for name in BUNDLED},
    }
    sections = (
        f"{json.dumps(title)}: {{\n"
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(table[key])}" for key in sorted(table))
        + "\n}"
        for title, table in described.items()
    )
    print("{" + ",\n".join(sections) + "}")
