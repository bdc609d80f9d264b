"""The findings as JSON. Keys are a public contract: add to them, never rename."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from interp.analysis import Analysis, History
from probes import Estimate
from probes.behaviour import AlgorithmResult, BlendResult, ClosedForm, SoftForm
from probes.causal import AblationResult, CircuitResult
from probes.core import window
from probes.heads import CarriersResult, Formation, HeadCounting, HeadResult
from probes.readouts import BeliefsResult

FORMAT = 1


def findings(analysis: Analysis) -> dict[str, Any]:
    strategy, timeline, batch = analysis.strategy, analysis.timeline, analysis.batch
    insides, induction = analysis.insides, analysis.insides.induction
    formed = {(each.layer, each.head): each for each in (timeline.formations if timeline else ())}
    return {
        "format": FORMAT,
        "step": analysis.step,
        "commit": None if analysis.run is None else analysis.run.config.get("commit"),
        "assumptions": analysis.assumptions,
        "batch": {
            "source": analysis.source_name,
            "labels": list(batch.labels),
            "sequences": len(batch),
            "length": batch.length,
            "first_scored_position": window(batch.length).start,
        },
        "algorithm": _algorithm(analysis.algorithm),
        "loss": _estimate(strategy.loss),
        "bayes_gap": _estimate(strategy.bayes_gap),
        "gain": _estimate(analysis.loss_gain),
        "worse_than_constant": analysis.is_worse_than_constant,
        "strategy": {
            "closest": strategy.closest,
            "explained": _estimate(strategy.explained),
            "rivals": list(strategy.rivals),
            "kl": {name: _estimate(kl) for name, kl in strategy.kl.items()},
        },
        "reliance": [asdict(layer) for layer in insides.reliance.layers]
        if insides.reliance
        else [],
        "heads": [
            _head(head, formed.get((head.layer, head.head)), analysis.counting_of(head))
            | {"carries": analysis.carries(head)}
            for head in induction or ()
        ],
        "matching_heads": {
            "ablation": _ablation(induction.together if induction else None),
            "control": _ablation(induction.control if induction else None),
        },
        "carriers": None if insides.carriers is None else _carriers(insides.carriers),
        "circuit": None if insides.circuit is None else _circuit(insides.circuit),
        "closed_form": None if analysis.closed_form is None else _closed_form(analysis.closed_form),
        "beliefs": _beliefs(analysis.latents.last_beliefs),
        "blend": _blend(analysis.latents.last_blend),
        "phases": [] if analysis.history is None else _phases(analysis.history),
        "transitions": [
            {
                "from": each.before,
                "to": each.after,
                "step": each.step,
                "low": each.low,
                "high": each.high,
                "width": each.width,
            }
            for each in (timeline.transitions if timeline else ())
        ],
    }


def _estimate(estimate: Estimate | None) -> dict[str, float] | None:
    return None if estimate is None else asdict(estimate)


def _table(table: Mapping[tuple[str, ...], Sequence[float]], name: str) -> list[dict[str, Any]]:
    return [{"context": list(context), name: list(row)} for context, row in table.items()]


def _algorithm(found: AlgorithmResult) -> dict[str, Any]:
    return {
        "kind": found.kind,
        "order": found.order,
        "lags": None if found.lags is None else list(found.lags),
        "certain": found.certain,
        "doubts": list(map(str, found.notes)),
        "nearest": found.nearest,
        "explained": _estimate(found.explained),
        "counting": _estimate(found.counting),
        "slope": _estimate(found.slope),
        "variation": _estimate(found.variation),
        "candidates": {name: _estimate(share) for name, share in found.candidates.items()},
        "table": None if found.table is None else _table(found.table, "law"),
    }


def _beliefs(found: BeliefsResult | None) -> dict[str, Any] | None:
    if found is None:
        return None
    return {
        "verdict": found.verdict,
        "certain": found.certain,
        "doubts": list(map(str, found.notes)),
        "r2": _estimate(found.r2),
        "null": _estimate(found.null),
        "layers": list(map(_estimate, found.layers)),
        "nulls": {name: _estimate(r2) for name, r2 in found.nulls.items()},
        "together": _estimate(found.together),
        "excess": _estimate(found.excess),
    }


def _blend(found: BlendResult | None) -> dict[str, Any] | None:
    return None if found is None else asdict(found)


def _phases(history: History) -> list[dict[str, Any]]:
    return [
        asdict(phase)
        | {"counts": not history.is_only_nearest(phase) if phase in history.verdicts else None}
        for phase in history.timeline.phases
    ]


def _carriers(found: CarriersResult) -> dict[str, Any]:
    image, shifted = found.negative_image, found.shifted
    return {
        "order": found.order,
        "heads": list(map(_place, found.heads)),
        "restored": _estimate(found.restored),
        "ablation": _ablation(found.ablation),
        "negative_image": None
        if image is None
        else asdict(image) | {"heads": list(map(_place, image.heads))},
        "shifted": None
        if shifted is None
        else _place(shifted.head) | {"shift": shifted.shift, "gain": _estimate(shifted.gain)},
    }


def _place(head: tuple[int, int]) -> dict[str, Any]:
    return {"layer": head[0], "head": head[1]}


def _head(
    head: HeadResult, formed: Formation | None, counting: HeadCounting | None
) -> dict[str, Any]:
    return {
        "layer": head.layer,
        "head": head.head,
        "order": head.order,
        "matches": list(head.matches),
        "certain": head.certain,
        "gains": [_estimate(gain) for gain in head.gains],
        "lags": list(head.lags.attention),
        "dominant_lag": head.lags.dominant,
        "reads": list(head.reads),
        "skips": list(head.skips),
        "lag_ratio": _estimate(head.lags.ratio),
        "lag_fit": head.lags.fit,
        "formed": None if formed is None else formed.step,
        "counting": None
        if counting is None
        else {
            key: value for key, value in asdict(counting).items() if key not in ("layer", "head")
        },
        "ablation": _ablation(head.ablation),
    }


def _ablation(cut: AblationResult | None) -> dict[str, Any] | None:
    if cut is None:
        return None
    return {
        "parts": list(cut.parts),
        "loss_increase": _estimate(cut.loss_increase),
        "closest": cut.closest,
        "kl": _estimate(cut.after.distance),
    }


def _circuit(circuit: CircuitResult) -> dict[str, Any]:
    return {
        "heads": [
            _place(head) | {"backups": [_place(other) for other in circuit.backups.get(head, ())]}
            for head in circuit.heads
        ],
        "mlps": list(circuit.mlps),
        "edges": [
            {"from": str(edge.sender), "to": str(edge.receiver), "input": edge.channel}
            for edge in circuit.edges
        ],
        "faithfulness": _estimate(circuit.faithfulness),
        "tolerance": circuit.tolerance,
        "faithful": circuit.faithful,
        "empty": _estimate(circuit.empty),
        "closest": circuit.strategy.closest,
        "minimal": circuit.minimal,
        "increase": {name: _estimate(each) for name, each in circuit.increase.items()},
        "ranking": list(circuit.ranking),
        "sizes": [
            {
                "size": each.size,
                "faithfulness": _estimate(each.faithfulness),
                "random": _estimate(each.random),
            }
            for each in circuit.sizes
        ],
    }


def _closed_form(form: ClosedForm) -> dict[str, Any]:
    return {
        "weights": {name: _estimate(weight) for name, weight in form.weights.items()},
        "alpha": _estimate(form.alpha),
        "discount": _estimate(form.discount),
        "prior": [
            {"context": list(context), "law": [_estimate(each) for each in law]}
            for context, law in form.prior.items()
        ],
        "unexplained": _estimate(form.unexplained),
        "null": _estimate(form.null),
        "best": form.best,
        "mixture_unexplained": _estimate(form.mixture_unexplained),
        "soft": None if form.soft is None else _soft_form(form.soft),
    }


def _soft_form(form: SoftForm) -> dict[str, Any]:
    betas = list(map(_estimate, form.betas))
    return asdict(form) | {"betas": betas, "table": _table(form.table, "logits")}
