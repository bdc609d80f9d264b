"""Making measurements: each once, after those that it needs, and side by side where it can be."""

import logging
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from interp.analysis.checkpoints import Checkpoints, map_checkpoints
from interp.analysis.measurement import Analysis, Measurement, NotMeasured, Skipped
from interp.support.console import is_out_of_memory
from probes import InputError
from probes.core import OutOfScope, one_thread
from probes.models import Model

Measurements = Sequence[Measurement[Any]]


@one_thread()
def measure(
    analysis: Analysis,
    checkpoints: Checkpoints,
    wanted: Iterable[Measurement[Any]],
    survives_errors: bool = False,
) -> Analysis:
    """Add to the analysis the results of the `wanted` measurements, and of all that they need.

    A probe that cannot take the model is `Skipped`. So is a user's probe that raises an error,
    and with `survives_errors` a built-in one, unless the error is in the request.
    """
    todo = [each for each in _with_needs(wanted) if each not in analysis.results]
    built_in = [each for each in todo if not each.is_users]
    while built_in:
        ready = _ready(built_in, analysis)
        analysis = _measure_together(ready, analysis, checkpoints, survives_errors)
        built_in = [each for each in built_in if each not in ready]
    for each in todo:
        if each.is_users:
            analysis = _measure_together([each], analysis, checkpoints.for_users(), True)
    for failure in analysis.failures:
        logging.getLogger("interp").warning("%s\n%s", failure.reason, failure.traceback)
    return analysis


def _with_needs(wanted: Iterable[Measurement[Any]]) -> Measurements:
    """Each measurement once, after its needs."""
    ordered: list[Measurement[Any]] = []
    for each in wanted:
        ordered += [*_with_needs(each.needs), each]
    return list(dict.fromkeys(ordered))


def _shares_passes(measured: Measurement[Any]) -> bool:
    return measured.steps is None and not measured.runs_apart


def _ready(todo: Measurements, analysis: Analysis) -> Measurements:
    """Those that can be made in one walk. In one task, a measurement can follow its needs."""
    ready: list[Measurement[Any]] = []
    for each in todo:
        missing = [need for need in each.needs if need not in analysis.results]
        can_follow = all(need in ready and _shares_passes(need) for need in missing)
        if not missing or (can_follow and _shares_passes(each)):
            ready.append(each)
    return ready


def _measure_together(
    ready: Measurements, analysis: Analysis, checkpoints: Checkpoints, survives_errors: bool
) -> Analysis:
    """Make the measurements in one walk over the checkpoints."""
    attempt = partial(_attempt, survives_errors=survives_errors)
    last = analysis.steps[-1]
    results: dict[Measurement[Any], Any] = {}
    by_step = defaultdict(list)
    for each in ready:
        if each.steps is None:
            continue
        steps = attempt(each, partial(_steps_of, each, analysis))
        if isinstance(steps, Skipped):
            results[each] = steps
            continue
        results[each] = {}
        for step in dict.fromkeys(steps):
            by_step[step].append(each)

    def in_turn(group: Measurements, step: int, model: Model) -> list[Any]:
        known = analysis
        for each in group:
            named_step = step if each.steps and analysis.has_steps else None
            result = attempt(each, partial(_result_of, each, model, known), named_step)
            known = known.with_results({each: result})
        return [known.results[each] for each in group]

    shared = [each for each in ready if _shares_passes(each)]
    groups = [(last, shared)] if shared else []
    groups += [(last, [each]) for each in ready if each.runs_apart]
    groups += sorted(by_step.items())
    tasks = [(step, partial(in_turn, group, step)) for step, group in groups]
    for (step, group), found in zip(groups, map_checkpoints(checkpoints, tasks), strict=True):
        for each, result in zip(group, found, strict=True):
            if isinstance(results.get(each), Skipped):
                continue
            if each.steps is None or isinstance(result, Skipped):
                results[each] = result
            else:
                results[each][step] = result
    return analysis.with_results({each: results[each] for each in ready})


def _steps_of(measured: Measurement[Any], analysis: Analysis) -> Sequence[int]:
    assert measured.steps is not None
    steps = measured.steps(analysis.narrowed_to(measured.needs))
    _check_insides(measured, analysis)
    return steps


def _result_of(measured: Measurement[Any], model: Model, analysis: Analysis) -> Any:
    _check_insides(measured, analysis)
    return measured.function(model, analysis.narrowed_to(measured.needs))


def _check_insides(measured: Measurement[Any], analysis: Analysis) -> None:
    if measured.needs_insides and analysis.why_no_insides:
        raise NotMeasured(Skipped(f"{analysis.why_no_insides} Those sections are left out."))


def _attempt(
    measured: Measurement[Any],
    compute: Callable[[], Any],
    step: int | None = None,
    *,
    survives_errors: bool,
) -> Any:
    """What `compute` gives, or else why the measurement is `Skipped`."""
    try:
        return compute()
    except NotMeasured as error:
        return error.skipped
    except OutOfScope as reason:
        return Skipped(f"The {measured.name} is left out. {reason}")
    except Exception as error:
        is_in_request = isinstance(error, InputError) or is_out_of_memory(error)
        if not survives_errors or (is_in_request and not measured.is_users):
            raise
        return _failure(measured, error, step)


def _failure(measured: Measurement[Any], error: Exception, step: int | None) -> Skipped:
    when = "" if step is None else f" at step {step}"
    return Skipped(
        f"The {measured.name} failed{when}, and is left out. {type(error).__name__}: {error}",
        traceback="".join(traceback.format_exception(error)),
    )
