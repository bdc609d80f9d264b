"""What a worker does: train one run, probe it, and give the rows of the table."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import probes
from interp.analysis import batch_for_beliefs, held_out, is_from_a_pool
from interp.runs import CPU, Run
from interp.support.console import OUT_OF_MEMORY, is_out_of_memory
from interp.sweeps.grid import Job
from interp.training import train, use_compiled_attention
from interp.training.loop import Callback
from probes import Batch, Estimate
from probes.behaviour import BlendResult
from probes.core import LossGain, OutOfScope, columns, one_thread
from probes.models import Predictor, as_predictor
from probes.timelines import Timeline

OWN_SOURCE = "training"

Row = dict[str, Any]


def perform(job: Job, folder: Path, device: str) -> list[Row]:
    """Never raises: a failure is a row too, after those that were measured before it."""
    rows: list[Row] = []
    try:
        if job.recipe is None:
            raise probes.InputError(job.refusal)
        callback = None if job.callback is None else partial(_tell, job.callback, job)
        options: dict[str, Any] = {"model": job.model, "callback": callback, "device": device}
        run = train(job.recipe.model_dump(), folder, progress=False, **options)
        for name, source in {OWN_SOURCE: run.source, **job.probe_on}.items():
            rows += [{"probed_on": name, **row} for row in _measure(run, source, job.insides)]
    except Exception as error:
        rows.append(failure(error))
    return rows


def _tell(callback: Callback, job: Job, record: dict[str, Any]) -> None:
    callback({"run": job.name, **job.keys, "seed": job.seed, **record})


def failure(error: BaseException) -> Row:
    if is_out_of_memory(error):
        return {"measure": "error", "label": OUT_OF_MEMORY}
    is_plain = isinstance(error, probes.InputError)
    return {"measure": "error", "label": str(error) if is_plain else repr(error)}


def _row(step: int, measure: str, value: Estimate | float | None, label: str | None = None) -> Row:
    cells = columns(value) if isinstance(value, Estimate) else {"value": value}
    return {"step": step, "measure": measure, **cells, "label": label}


@one_thread()
def _measure(run: Run, source: Any, insides: bool) -> list[Row]:
    batch, (*earlier, last) = held_out(source, run.states, run.length), run.steps
    load = run.factory.one_at_a_time(CPU, run.length)
    blends: dict[int, BlendResult] = {}

    def wrapped(network: Any) -> Predictor:
        use_compiled_attention(network)
        # The probes cannot look into a bare method.
        return as_predictor(network if insides else network.forward, run.length)

    def checkpoints() -> Iterator[tuple[int, Predictor]]:
        for step, each in chain(((step, wrapped(load(step))) for step in earlier), [(last, model)]):
            if source is run.source and is_from_a_pool(batch):
                blends[step] = probes.blend(each, batch)
            yield step, each

    model = wrapped(run.model())
    rows = list(_over_training(probes.transitions(checkpoints(), batch)))
    if source is run.source:
        verdict = probes.algorithm(model, batch)
        label = verdict.kind if verdict.certain else f"{verdict.kind} (uncertain)"
        rows.append(_row(last, "algorithm", verdict.order, label))
        rows += [row for step, blend in blends.items() for row in _weights(step, blend)]
        if insides and batch.belief_function is not None:
            rows += _beliefs(model, batch_for_beliefs(batch, source), last)
    rows += [
        _row(last, "bayes gap", probes.strategy(model, batch).bayes_gap),
        _row(last, "gain", LossGain(batch, model.log_probs(batch.tokens)).estimate),
    ]
    return rows + _insides(model, batch, last) if insides else rows


def _weights(step: int, found: BlendResult) -> Iterator[Row]:
    for chains, fit in (("source", found.source), ("fresh", found.fresh)):
        if fit is not None:
            yield from (_row(step, f"{chains} weight", w, name) for name, w in fit.weights.items())
            yield _row(step, f"{chains} unexplained", fit.unexplained, fit.leader)


def _beliefs(model: Predictor, batch: Batch, last: int) -> list[Row]:
    try:
        found = probes.beliefs(model, batch)
    except OutOfScope as reason:
        return [_row(last, "beliefs", None, f"left out: {reason}")]
    return [
        _row(last, "beliefs", found.r2, found.verdict + " (uncertain)" * (not found.certain)),
        _row(last, "beliefs null", found.null),
        _row(last, "beliefs all nulls", found.together),
    ]


def _insides(model: Predictor, batch: Batch, last: int) -> list[Row]:
    reliance, heads, rows = probes.reliance(model, batch), probes.induction(model, batch), []
    for layer in reliance.layers:
        name = f"layer {layer.layer}"
        rows += [
            _row(last, f"{name} verdict", int(layer.certain), layer.verdict),
            _row(last, f"{name} attention share", layer.attention_share),
            _row(last, f"{name} skip share", layer.skip_share),
            _row(last, f"{name} norm ratio", layer.norm_ratio),
        ]
    rows.append(_row(last, "induction order", heads.best.order if heads.best else 0))
    for head in heads:
        name = f"head {head.name}"
        rows += [
            _row(last, f"{name} order", head.order, " ".join(map(str, head.matches)) or None),
            _row(last, f"{name} dominant lag", head.lags.dominant),
            _row(last, f"{name} lag ratio", head.lags.ratio),
            _row(last, f"{name} lag fit", head.lags.fit),
        ]
        if cut := head.ablation:
            rows.append(_row(last, f"{name} ablation", cut.loss_increase, cut.closest))
    return rows


def _over_training(timeline: Timeline) -> Iterator[Row]:
    for step, loss, kl, closest in zip(
        timeline.steps, timeline.loss, timeline.kl, timeline.closest, strict=True
    ):
        yield _row(step, "loss", loss)
        yield _row(step, "closest", kl[closest], closest)
        yield from (_row(step, f"kl {name}", distance) for name, distance in kl.items())
    last = timeline.steps[-1]
    yield _row(last, "phases", None, " > ".join(phase.strategy for phase in timeline.phases))
    for change in timeline.transitions:
        when = Estimate(change.step, change.low, change.high)
        yield _row(last, "transition", when, f"{change.before} > {change.after}")
    for formed in timeline.formations:
        when = Estimate(formed.step, formed.low, formed.high)
        yield _row(last, f"head {formed.layer}.{formed.head} formed", when, formed.role)
