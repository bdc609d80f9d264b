"""Settings that the weights do not show: found by trying the candidates, or asked for."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, TypeAlias

from jaxtyping import Float
from torch import Tensor

from interp.importers import Unknown
from interp.runs.samples import KnownSource
from interp.runs.trained_length import length_from_predictions
from interp.runs.trial_batches import if_same_states, sharpest_targets, trial_batch
from probes import InputError, core
from probes.core import MIN_LOSS_GAIN, LogProbs, LossGain, Note, divergence, series
from probes.models import Model, Predictor, as_predictor

Choice: TypeAlias = Mapping[str, Any]
"""A value for each of some unknown settings, by key."""

Builder: TypeAlias = Callable[[Choice], Model]
"""Gives the model under a choice."""

_ALIKE = 0.001
"""In nats. With no loss to choose by, any candidate must do for any other."""

_TIED = 1e-4
_REFUTING = 0.02
"""A window can hide some of a half-trained model's noise, so a small gain shows nothing."""

_LONGEST_TRIAL = 64
_SURELY_TRAINED = 8
_WHERE = "with --config (config= in Python), or in a config.json beside it"


@core.one_thread()
def choose_settings(
    name: str, unknowns: Sequence[Unknown], build: Builder, source: KnownSource, longest: int
) -> tuple[Choice, list[Note]]:
    """Choose a value for each unknown setting by its loss on the source, and say so in notes."""
    usual = {each.key: each.candidates[0] for each in unknowns}
    varied = [each for each in unknowns if len(each.candidates) > 1]
    needed = [each for each in varied if not each.has_default]
    if not varied or (source is None and not needed):
        return usual, _default_notes(unknowns)
    trial = _Trial(build, usual, source, min(longest, _LONGEST_TRIAL), bool(needed))
    tried = [each for each in varied if each.complete]
    winner = trial.winner(tried)
    if winner is None or not _may_replace_defaults(winner, needed, trial):
        tried = needed
        winner = trial.winner(needed)
    if winner is None and not trial.are_alike(usual, trial.choices(needed), _ALIKE):
        raise InputError(_how_to_set(name, needed, source is not None))
    for each in varied:
        if trial.has_source and not each.complete:
            _refuse_if_refuted(name, each, winner or usual, trial)
    untried = [each for each in unknowns if each not in tried]
    return winner or usual, _tried_notes(tried, winner, usual) + _default_notes(untried)


class _Trial:
    """The candidates' predictions on one batch."""

    def __init__(
        self, build: Builder, usual: Choice, source: KnownSource, length: int, needs_source: bool
    ) -> None:
        self._build = build
        self._usual = usual
        self._length = length
        model = self._model(usual)
        if not needs_source:
            source = if_same_states(source, model.count_states(length))
        self.has_source = source is not None
        self._batch = trial_batch(model, source, length)
        self._losses: dict[str, Float[Tensor, " position"]] = {}
        self._trained = self._batch.length

    def choices(self, unknowns: Sequence[Unknown]) -> list[Choice]:
        """Every combination of these settings' candidates, the usual one first."""
        keys = [each.key for each in unknowns]
        combinations = product(*(each.candidates for each in unknowns))
        return [{**self._usual, **dict(zip(keys, each, strict=True))} for each in combinations]

    def winner(self, unknowns: Sequence[Unknown]) -> Choice | None:
        """The best, if it fits the source and all that come near it predict as it does."""
        if not self.has_source:
            return None
        choices = self.choices(unknowns)
        self._leave_out_untrained(choices)
        best = self.best(unknowns)
        near = [each for each in choices if self.loss(each) - self.loss(best) <= MIN_LOSS_GAIN]
        if self.fits(best) and self.are_alike(best, near, MIN_LOSS_GAIN):
            return best
        return None

    def fits(self, choice: Choice) -> bool:
        """Whether the model has learnt the source. If not, it is best when it is blunted."""
        return LossGain(self._batch[:, : self._trained], self._log_probs(choice)).exists

    def best(self, unknowns: Sequence[Unknown]) -> Choice:
        choices = self.choices(unknowns)
        lowest = min(map(self.loss, choices))
        return next(each for each in choices if self.loss(each) <= lowest + _TIED)

    def loss(self, choice: Choice) -> float:
        return float(self._by_position(choice)[: self._trained].mean())

    def are_alike(self, one: Choice, others: Sequence[Choice], limit: float) -> bool:
        law = self._log_probs(one).exp()
        rivals = (self._log_probs(each) for each in others if each != one)
        return all(divergence(law, rival).mean() <= limit for rival in rivals)

    def _leave_out_untrained(self, choices: Sequence[Choice]) -> None:
        """At untrained positions, the right candidate may do worse than a wrong one."""
        early = [
            float(self._by_position(each)[:_SURELY_TRAINED].mean())
            for each in core.counted("candidate settings", choices)
        ]
        leader = self._model(choices[early.index(min(early))])
        self._trained = length_from_predictions(leader, self._batch, self._batch.length).length

    def _by_position(self, choice: Choice) -> Float[Tensor, " position"]:
        key = str(choice)
        if key not in self._losses:
            scored, target = sharpest_targets(self._batch)
            log_probs = self._model(choice).log_probs(self._batch.tokens)[:, scored]
            self._losses[key] = divergence(target, log_probs).mean(0).nan_to_num(float("inf"))
        return self._losses[key]

    def _log_probs(self, choice: Choice) -> LogProbs:
        return self._model(choice).log_probs(self._batch.tokens[:, : self._trained])

    def _model(self, choice: Choice) -> Predictor:
        return as_predictor(self._build(choice), self._length)


def _may_replace_defaults(winner: Choice, needed: Sequence[Unknown], trial: _Trial) -> bool:
    with_defaults = trial.best(needed)
    return winner == with_defaults or trial.loss(with_defaults) - trial.loss(winner) > MIN_LOSS_GAIN


def _refuse_if_refuted(name: str, unknown: Unknown, choice: Choice, trial: _Trial) -> None:
    best = min(({**choice, unknown.key: value} for value in unknown.candidates), key=trial.loss)
    gain = trial.loss(choice) - trial.loss(best)
    if gain > _REFUTING and trial.fits(best):
        raise InputError(
            f"{name}: The weights do not give {unknown.what}, and the default looks wrong: with "
            f"{_assignments([unknown], best)}, the loss is {gain:.2f} nats lower. "
            f"Set {unknown.key} {_WHERE}."
        )


def _how_to_set(name: str, needed: Sequence[Unknown], has_source: bool) -> str:
    keys = series([each.key for each in needed])
    how = f"Set {keys} {_WHERE}"
    if has_source:
        return f"{name}: {_not_given(needed)} No candidate is clearly best on the source. {how}."
    return (
        f"{name}: {_not_given(needed)} The candidates predict differently. {how}. Or give the "
        "source that the model was trained on (--source), so that they can be tried."
    )


def _not_given(unknowns: Sequence[Unknown]) -> str:
    return f"The weights do not give {series([each.what for each in unknowns], 'or')}."


def _tried_notes(tried: Sequence[Unknown], winner: Choice | None, usual: Choice) -> list[Note]:
    if not tried:
        return []
    values = _assignments(tried, winner or usual)
    if winner is None:
        found = f"The candidates predict alike, so the model is given {values}"
    else:
        found = f"No other candidate does better on the source than {values}"
    options = series(list(dict.fromkeys(each.option for each in tried)), "or")
    return [Note(f"{_not_given(tried)} {found} (or set {options}).")]


def _default_notes(unknowns: Sequence[Unknown]) -> list[Note]:
    settings = [each for each in unknowns if each.has_default and each.option == "--config"]
    if not settings:
        return []
    values = _assignments(settings, {each.key: each.candidates[0] for each in settings})
    return [Note(f"These are assumed to have their defaults: {values} (or set --config).")]


def _assignments(unknowns: Sequence[Unknown], choice: Choice) -> str:
    return series([f"{each.key} = {choice[each.key]}" for each in unknowns])
