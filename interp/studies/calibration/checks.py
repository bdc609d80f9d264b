"""The questions that calibration asks. Each is answered by a probe, from the model alone."""

from collections.abc import Callable, Iterable
from typing import Any

import probes
from probes.behaviour import AlgorithmResult, ClosedForm
from probes.causal import CircuitResult
from probes.core import Batch, Head, hedged
from probes.heads import CarriersResult, CountingResult, InductionResult
from probes.models import Model, as_predictor

EXACT = 1e-3
"""The KL, in nats, within which a construction counts as the predictor that it was built to be."""

READABLE = 0.95


def answers(model: Model, batch: Batch, questions: Iterable[str]) -> dict[str, Any]:
    """Answer the named questions. Each probe runs at most once."""
    # One predictor, so that the probes share their passes.
    predictor = as_predictor(model, batch.length)
    asked = {name: QUESTIONS[name] for name in questions}
    needed = dict.fromkeys(probe for probe, _ in asked.values())
    results = {probe: probe(predictor, batch) for probe in needed}
    return {name: read(results[probe]) for name, (probe, read) in asked.items()}


def _name(part: Any) -> str:
    return str(Head(part.layer, part.head))


def _algorithm(found: AlgorithmResult) -> str:
    verdict = found.kind if found.order is None else f"{found.kind} {found.order}"
    return hedged(verdict, found.certain)


def _negative_image(found: CarriersResult) -> bool:
    return found.negative_image is not None and found.negative_image.confirmed


def _lag_heads(found: InductionResult) -> dict[str, int | None]:
    return {head.name: head.lags.dominant for head in found if head.lags.peak.value > 0.6}


def _needed_alone(found: InductionResult) -> list[str]:
    return [head.name for head in found if head.ablation and head.ablation.changes_strategy]


def _mechanisms(found: CountingResult) -> dict[str, str]:
    return {_name(head): head.mechanism for head in found.heads}


def _circuit(found: CircuitResult) -> list[str]:
    """Heads that can stand in for each other share an entry, since either is a right answer."""
    if not found.faithful:
        return ["unfaithful"]
    choices = (sorted([head, *found.backups.get(head, ())]) for head in found.heads)
    return [" or ".join(str(head) for head in heads) for heads in choices]


def _edges(found: CircuitResult) -> list[str]:
    edges = [edge for edge in found.edges if edge.sender.kind == "head"]
    return sorted(f"{_name(e.sender)} to {e.channel} of layer {e.receiver.layer}" for e in edges)


def _formula(found: ClosedForm) -> str:
    name, weight = max(found.weights.items(), key=lambda item: item[1].value)
    if found.unexplained.value > EXACT or weight.value < 0.98:
        return "no single term"
    if found.alpha is None or found.discount is None:
        return name
    if not found.description.startswith("counts"):
        return found.description.partition(",")[0]
    return f"{name}, alpha {found.alpha.value:.1f}, discount {found.discount.value:.2f}"


def _restoring(found: Any) -> list[str]:
    """The heads that restore most of the clean prediction on their own."""
    targets = [each.target for each in found.nodes if each.restored and each.restored.value > 0.9]
    return [target.removeprefix("head ") for target in targets if target.startswith("head")]


def _readable(found: Any) -> list[str]:
    """What can be read exactly after layer 0."""
    readouts = (each for each in found.readouts if each.stage == "layer 0")
    return [each.target for each in readouts if each.score.value - each.control.value > READABLE]


QUESTIONS: dict[str, tuple[Callable[..., Any], Callable[[Any], Any]]] = {
    "algorithm": (probes.algorithm, _algorithm),
    "carries": (probes.carriers, lambda found: {str(h): found.order for h in found.heads}),
    "skips": (probes.induction, lambda found: {h.name: list(h.skips) for h in found if h.skips}),
    "negative image": (probes.carriers, _negative_image),
    "strategy": (probes.strategy, lambda found: found.closest),
    "is Bayes": (probes.strategy, lambda found: found.bayes_gap.high < EXACT),
    "reliance": (probes.reliance, lambda found: [layer.verdict for layer in found.layers]),
    "matches": (probes.induction, lambda heads: {h.name: [*h.matches] for h in heads if h.matches}),
    "orders": (probes.induction, lambda found: {h.name: h.order for h in found if h.order}),
    "lag heads": (probes.induction, _lag_heads),
    "needed alone": (probes.induction, _needed_alone),
    "mechanism": (probes.counting, _mechanisms),
    "circuit": (probes.circuit, _circuit),
    "edges": (probes.circuit, _edges),
    "restores": (probes.patching, _restoring),
    "readable": (probes.decoding, _readable),
    "closed form": (probes.closed_form, _formula),
    "landscape": (probes.landscape, lambda found: found.verdict),
}
"""For each question, the probe to run, and what reads the answer from its result."""
