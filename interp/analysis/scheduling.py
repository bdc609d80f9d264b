"""Making measurements: each once, after those that it needs, and side by side where it can be."""

import logging
import os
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
Watcher = Callable[[Analysis], None]

_LOG = logging.getLogger("interp.analysis")


@one_thread()
def measure(
    analysis: Analysis,
    checkpoints: Checkpoints,
    wanted: Iterable[Measurement[Any]],
    survives_errors: bool = False,
    watch: Watcher | None = None,
) -> Analysis:
    """Add to the analysis the results of the `wanted` measurements, and of all that they need.

    A probe that cannot take the model is `Skipped`. So is a user's probe that raises an error,
    and with `survives_errors` a built-in one, unless the error is in the request.
    `watch` is shown the analysis whenever this process has more results.
    """
    watch = watch or (lambda analysis: None)
    watch(analysis)
    given = list(analysis.results)
    todo = [each for each in _with_needs(wanted) if each not in given]
    built_in = [each for each in todo if not each.is_users]
    while built_in:
        ready = _ready(built_in, analysis)
        if not checkpoints.may_spread:
            # It would only keep the quicker answers waiting.
            ready = [each for each in ready if not each.runs_apart] or ready
        analysis = _measure_in_rounds(ready, analysis, checkpoints, survives_errors, watch)
        watch(analysis)
        built_in = [each for each in built_in if each not in ready]
    for each in todo:
        if each.is_users:
            analysis = _measure_together([each], analysis, checkpoints.for_users(), True, watch)
            watch(analysis)
    for failure in analysis.failures:
        _LOG.warning("%s\n%s", failure.reason, failure.traceback)
    # In an order that does not depend on the schedule, since the notes follow it.
    return analysis.narrowed_to([*given, *todo])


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


def _measure_in_rounds(
    ready: Measurements,
    analysis: Analysis,
    checkpoints: Checkpoints,
    survives_errors: bool,
    watch: Watcher,
) -> Analysis:
    """Make the measurements, with one more walk for as long as a search adds steps."""
    analysis = analysis.with_results({each: {} for each in ready if each.is_search})
    while ready:
        counts = {each: len(analysis[each]) for each in ready if each.is_search}
        analysis = _measure_together(ready, analysis, checkpoints, survives_errors, watch)
        ready = [each for each, count in counts.items() if len(analysis.get(each) or ()) > count]
    return analysis


def _measure_together(
    ready: Measurements,
    analysis: Analysis,
    checkpoints: Checkpoints,
    survives_errors: bool,
    watch: Watcher,
) -> Analysis:
    """Make the measurements in one walk over the checkpoints."""
    results: dict[Measurement[Any], Any] = {each: analysis.results.get(each, {}) for each in ready}
    by_step = defaultdict(list)
    for each in ready:
        if each.steps is None:
            continue
        steps = _attempt(each, partial(_steps_of, each, analysis), survives_errors)
        if isinstance(steps, Skipped):
            results[each] = steps
            continue
        for step in dict.fromkeys(steps):
            by_step[step].append(each)
    groups = [(analysis.steps[-1], group) for group in _groups_at_last_step(ready)]
    groups += sorted(by_step.items())

    parent = os.getpid()
    skips = {each: result for each, result in results.items() if isinstance(result, Skipped)}

    def measure_group(group: Measurements, step: int, model: Model) -> list[Any]:
        # A fork may be the cause of an error. Its task is then run again in this process.
        survives = survives_errors and os.getpid() == parent
        so_far = analysis.with_results(skips)
        for each in group:
            so_far = _with_result(each, step, model, so_far, survives)
            # That group is the first task, which is always run in this process.
            if _shares_passes(each):
                watch(so_far)
        return [so_far.results[each] for each in group]

    tasks = [(step, partial(measure_group, group, step)) for step, group in groups]
    for (step, group), found in zip(groups, map_checkpoints(checkpoints, tasks), strict=True):
        for each, result in zip(group, found, strict=True):
            if each.steps is None:
                results[each] = result
            else:
                results[each] = _with_step(results[each], step, result)
    return analysis.with_results(results)


def _groups_at_last_step(ready: Measurements) -> list[list[Measurement[Any]]]:
    """Those that share passes, as one task, and then each of those that run apart."""
    shared = [each for each in ready if _shares_passes(each)]
    apart = [[each] for each in ready if each.runs_apart]
    return [shared, *apart] if shared else apart


def _with_result(
    measured: Measurement[Any], step: int, model: Model, analysis: Analysis, survives_errors: bool
) -> Analysis:
    """The analysis with the result on one model, which the next measurements can read."""
    named_step = step if measured.steps and analysis.has_steps else None
    compute = partial(_result_of, measured, model, analysis)
    return analysis.with_results(
        {measured: _attempt(measured, compute, survives_errors, named_step)}
    )


def _with_step(so_far: dict[int, Any] | Skipped, step: int, result: Any) -> Any:
    """The results by step. The first step that is skipped skips them all."""
    if isinstance(so_far, Skipped):
        return so_far
    if isinstance(result, Skipped):
        return result
    return {**so_far, step: result}


def _steps_of(measured: Measurement[Any], analysis: Analysis) -> Sequence[int]:
    assert measured.steps is not None
    own = [measured] if measured.is_search else []
    steps = measured.steps(analysis.narrowed_to([*measured.needs, *own]))
    _check_heads(measured, analysis)
    return steps


def _result_of(measured: Measurement[Any], model: Model, analysis: Analysis) -> Any:
    _check_heads(measured, analysis)
    return measured.function(model, analysis.narrowed_to(measured.needs))


def _check_heads(measured: Measurement[Any], analysis: Analysis) -> None:
    if measured.needs_heads and analysis.why_no_heads:
        reason = f"{analysis.why_no_heads} The sections on heads and paths are left out."
        raise NotMeasured(Skipped(reason))


def _attempt(
    measured: Measurement[Any],
    compute: Callable[[], Any],
    survives_errors: bool,
    step: int | None = None,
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
