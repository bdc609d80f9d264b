"""The questions that calibration asks. Each is answered by a probe, from the model alone."""

from collections.abc import Callable
from functools import cache
from typing import Any

import probes
from probes import Batch
from probes.models import as_predictor

EXACT = 1e-3
"""The KL, in nats, within which a construction counts as the predictor that it was built to be."""

READABLE = 0.95


def ask(model: Any, batch: Batch) -> Callable[[str], Any]:
    """A function from the name of a question to the answer. Each probe runs at most once."""

    # One predictor, so that the probes share their passes.
    predictor = as_predictor(model, batch.length)

    @cache
    def run(probe: Callable[..., Any]) -> Any:
        return probe(predictor, batch)

    return lambda question: QUESTIONS[question](run)


Run = Callable[[Callable[..., Any]], Any]


def _name(head: Any) -> str:
    return "{}.{}".format(*head) if isinstance(head, tuple) else f"{head.layer}.{head.head}"


def _algorithm(run: Run) -> str:
    found = run(probes.algorithm)
    order = "" if found.order is None else f" {found.order}"
    return f"{found.kind}{order}" if found.certain else "uncertain"


def _negative_image(run: Run) -> bool:
    image = run(probes.carriers).negative_image
    return image is not None and image.confirmed


def _circuit(run: Run) -> list[str]:
    """Heads that can stand in for each other share an entry, since either is a right answer."""
    found = run(probes.circuit)
    choices = (sorted([head, *found.backups.get(head, ())]) for head in found.heads)
    return (
        [" or ".join(map(_name, heads)) for heads in choices] if found.faithful else ["unfaithful"]
    )


def _edges(run: Run) -> list[str]:
    edges = [edge for edge in run(probes.circuit).edges if edge.sender.kind == "head"]
    return sorted(f"{_name(e.sender)} to {e.channel} of layer {e.receiver.layer}" for e in edges)


def _formula(run: Run) -> str:
    found = run(probes.closed_form)
    if found.best == "soft" and found.unexplained.value < EXACT < found.mixture_unexplained.value:
        betas = enumerate(found.soft.betas, start=1)
        return f"soft match at {', '.join(str(lag) for lag, beta in betas if beta.value > 1)}"
    name, weight = max(found.weights.items(), key=lambda item: item[1].value)
    if found.mixture_unexplained.value > EXACT or weight.value < 0.98:
        return "no single term"
    if found.alpha is None:
        return name
    return f"{name}, alpha {found.alpha.value:.1f}, discount {found.discount.value:.2f}"


def _patched(run: Run) -> list[str]:
    """The heads that restore most of the clean prediction on their own."""
    patches = (patch for patch in run(probes.patching).nodes if patch.target.startswith("head"))
    return [
        p.target.removeprefix("head ") for p in patches if p.restored and p.restored.value > 0.9
    ]


def _readable(run: Run) -> list[str]:
    """What can be read exactly after layer 0."""
    readouts = (each for each in run(probes.decoding).readouts if each.stage == "layer 0")
    return [each.target for each in readouts if each.score.value - each.control.value > READABLE]


QUESTIONS: dict[str, Callable[[Run], Any]] = {
    "algorithm": _algorithm,
    "carries": lambda run: {
        _name(h): run(probes.carriers).order for h in run(probes.carriers).heads
    },
    "skips": lambda run: {h.name: list(h.skips) for h in run(probes.induction) if h.skips},
    "negative image": _negative_image,
    "strategy": lambda run: run(probes.strategy).closest,
    "is Bayes": lambda run: run(probes.strategy).bayes_gap.high < EXACT,
    "reliance": lambda run: [layer.verdict for layer in run(probes.reliance).layers],
    "matches": lambda run: {h.name: list(h.matches) for h in run(probes.induction) if h.matches},
    "orders": lambda run: {h.name: h.order for h in run(probes.induction) if h.order},
    "lag heads": lambda run: {
        h.name: h.lags.dominant for h in run(probes.induction) if h.lags.peak.value > 0.6
    },
    "needed alone": lambda run: [
        h.name for h in run(probes.induction) if h.ablation and h.ablation.changes_strategy
    ],
    "mechanism": lambda run: {_name(h): h.mechanism for h in run(probes.counting).heads},
    "circuit": _circuit,
    "edges": _edges,
    "restores": _patched,
    "readable": _readable,
    "closed form": _formula,
    "landscape": lambda run: run(probes.landscape).verdict,
}
