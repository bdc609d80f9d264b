"""Which of a model's predictions a formula is fitted to."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from probes.behaviour.formulas.fitting import Target
from probes.behaviour.formulas.formula import Formula
from probes.behaviour.formulas.predictions import Queries, predict
from probes.behaviour.trials import Laws, Sequences, Trial

_QUERIES = 3072
_CELLS = 2**15
_KEYS = 2**19
_FEWEST_QUERIES = 128
_ROWS_OF_A_KIND = 12

_BATCH_ROWS = 96
_BATCH_WEIGHT = 3.0
"""The second half of the batch is where the other probes score a model, so it weighs most."""

_WHOLE_QUERIES = 2048
_WHOLE_LENGTH = 96


def sampled_target(trials: Sequence[Trial]) -> Target:
    """A few random positions of many sequences. The first trial is the batch."""
    states = trials[0].states
    length = trials[0].length
    parts = [trial.first(_ROWS_OF_A_KIND) for trial in trials] + [trials[0].first(_BATCH_ROWS)]
    tokens, law, kinds = _stacked(parts)
    is_main = kinds == len(trials)
    wanted = max(min(_QUERIES, _CELLS // states, 2 * _KEYS // length), _FEWEST_QUERIES)
    asked = int(np.clip(wanted // len(tokens), 1, (length + 1) // 2))
    draws = np.random.default_rng(0).random(tokens.shape)
    draws[is_main, : length // 2] = np.inf
    positions = draws.argsort(1)[:, :asked]
    law = np.take_along_axis(law, positions[..., None], axis=1)
    importance = np.where(is_main, _BATCH_WEIGHT, 1.0).repeat(asked)
    return Target.of(Queries(tokens, states, positions), law, kinds, importance)


def whole_target(trials: Sequence[Trial]) -> Target:
    """Every position at the start of a few sequences."""
    length = min(trials[0].length, _WHOLE_LENGTH)
    rows = max(_WHOLE_QUERIES // (len(trials) * length), 1)
    tokens, law, kinds = _stacked([trial.first(rows) for trial in trials])
    return Target.of(Queries(tokens[:, :length], trials[0].states), law[:, :length], kinds)


def law_of_formula(formula: Formula, states: int, tokens: Sequences) -> Laws:
    """The formula's law at every position, laid out as a model's is."""
    return predict(formula, Queries(tokens, states)).T.reshape(*tokens.shape, states)


def _stacked(trials: Sequence[Trial]) -> tuple[Sequences, Laws, Int[np.ndarray, " sequence"]]:
    """The trials' tokens and laws, and which trial each sequence is from."""
    tokens = np.concatenate([each.tokens for each in trials])
    law = np.concatenate([each.law for each in trials])
    return tokens, law, np.repeat(np.arange(len(trials)), [len(each.tokens) for each in trials])
