"""The hidden Markov machine that a model believes in, from its predictions alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from probes import core
from probes.behaviour.decisions import CLEAR_LEAD, EXACT, FAINT_VARIATION
from probes.behaviour.formulas.proposals import Scope
from probes.behaviour.formulas.search import search
from probes.behaviour.formulas.targets import law_of_formula, sampled_target, whole_target
from probes.behaviour.machines.automaton import Machine
from probes.behaviour.machines.plainest import plainest, spec
from probes.behaviour.machines.sampling import Sampler
from probes.behaviour.machines.search import Search
from probes.behaviour.machines.size import MOST_STATES, NEARLY_ALL, choose_size
from probes.behaviour.trials import Rule, Trial, explained
from probes.core import Batch, Estimate, InputError, Note, OutOfScope, Result, Verdict, probe
from probes.models import Model, Predictor, as_predictor, predictor_for

SHORTEST = 6
_DEFAULT_LENGTH = 16
_CHECKED_SEQUENCES = 32
_COUNTER_ORDER = 3


@dataclass(frozen=True)
class MachineResult(Result, Verdict):
    """The machine with the fewest states that predicts as the model does, if there is a small one.

    Attributes:
        states: How many hidden states it has. None, like `source`, if there is no small machine.
        explained: The share of the model that it explains on held-out samples: 1 for all, 0 for
            what a constant does. With no small machine, that of the best one that was tried.
        source: The machine as a spec, for `interp.source`, `interp.train` and `--source`.
        matrices: [s, i, j] is the chance of moving from hidden state i to j and emitting s.
        start: The law of the hidden state before the first token.
        emits_from_state: Whether a token depends only on the state that is moved to. Otherwise
            other machines may give the same process, with beliefs that differ by a linear map.
        order: If the last few tokens fix its prediction, how many. It is then a plain table too.
        by_size: `explained` for the best machine that was found of each size.
        singular_values: Those of the model's Hankel matrix. A machine with n states has only n.
        labels: The tokens' names.
        notes: Why the number of states is uncertain, or why there is no small machine.
    """

    states: int | None
    explained: Estimate | None
    source: str | None = field(default=None, repr=False)
    matrices: Float[np.ndarray, "token hidden hidden"] | None = field(
        default=None, repr=False, compare=False
    )
    start: Float[np.ndarray, " hidden"] | None = field(default=None, repr=False, compare=False)
    emits_from_state: bool = field(default=False, repr=False)
    order: int | None = field(default=None, repr=False)
    by_size: Mapping[int, Estimate | None] = field(default_factory=dict, repr=False)
    singular_values: tuple[float, ...] = field(default=(), repr=False)
    labels: tuple[str, ...] = field(default=(), repr=False)
    notes: tuple[Note, ...] = ()

    @property
    def verdict(self) -> str:
        """As in "3 states", or "no small machine"."""
        return "no small machine" if self.states is None else f"{self.states} states"

    def to_frame(self) -> pd.DataFrame:
        """One row for each size that was tried."""
        return pd.DataFrame(
            {
                "states": size,
                **core.columns(share, "explained"),
                "singular_value": self.singular_values[size - 1],
                "chosen": size == self.states,
            }
            for size, share in self.by_size.items()
        )


@probe
def machine(
    model: Model,
    batch: Batch | None = None,
    *,
    states: int | None = None,
    length: int | None = None,
    seed: int = 0,
) -> MachineResult:
    """Recover the hidden Markov machine that the model's predictions follow.

    The model draws its own sequences, and machines of up to 10 states are fitted so that their
    filters predict as it does. No source is needed.

    Args:
        model: Any model from token ids to logits.
        batch: Gives only the tokens' number and names, and the length.
        states: How many tokens the model predicts; by default it is asked. As everywhere, these
            are the visible states. The hidden ones are what is found.
        length: That at which it was trained; by default its context, or else 16. The first 64
            positions are used.
        seed: Seeds the sequences and the fits.

    Returns:
        A `MachineResult`: the number of hidden `states`, whether that is `certain`, the share
        `explained`, and the machine as a `source`. `interp.plot` draws it.
    """
    predictor = as_predictor(model, length if batch is None else getattr(batch, "length", None))
    if batch is None:
        length = length or predictor.max_length or _DEFAULT_LENGTH
        states = states or predictor.count_states(length)
        batch = Batch(core.iid_tokens(states, _CHECKED_SEQUENCES, length, 0), states)
    elif states is not None or length is not None:
        raise InputError("Give a batch, or else states and length. The batch has its own.")
    predictor = predictor_for(predictor, batch)
    if batch.length < SHORTEST:
        raise OutOfScope(f"Finding a machine needs sequences of at least {SHORTEST} tokens.")
    if batch.states > core.MAX_MACHINE_TOKENS:
        raise OutOfScope(
            f"The model predicts {batch.states:,} tokens; the limit for a machine is "
            f"{core.MAX_MACHINE_TOKENS}. Choose some with probes.Adapter(model, token_ids=...)."
        )
    recover = partial(_recover, predictor, batch.length, seed)
    return replace(predictor.cached(("machine", batch.length, seed), recover), labels=batch.labels)


def _recover(model: Predictor, length: int, seed: int) -> MachineResult:
    sampler = Sampler(model, length, seed)
    held_out = sampler.typical()
    variation = float(held_out.variation.mean())
    if variation < core.ROUNDING:
        return MachineResult(None, None, notes=_notes("The model ignores the tokens."))
    fitted, compared, spectrum = sampler.evidence()
    found = Search(fitted, compared, seed)
    found.run(spectrum)
    size = choose_size(found.left, spectrum)
    by_size = {n: _explained(each.machine.law, held_out) for n, each in found.best.items()}
    none = MachineResult(
        states=None,
        explained=by_size[min(len(by_size), MOST_STATES)],
        by_size=by_size,
        singular_values=tuple(spectrum.values.tolist()),
    )
    if variation < FAINT_VARIATION and not size.is_exact:
        faint = f"The tokens move it by only {variation:.2g} nats, as they do untrained weights."
        return replace(none, notes=_notes(faint))
    if size.states is None:
        return replace(none, notes=_notes(*size.doubts))
    chosen, form = plainest(found.best[size.states], fitted, seed)
    share = _explained(chosen.law, held_out)
    assert share is not None
    left = 1 - share.value
    doubts = size.doubts
    counter_left = _left_by_counter(fitted, held_out)
    if counter_left < CLEAR_LEAD * left:
        counts = f"A counter explains {1 - counter_left:.4f} of it, with fewer numbers."
        if CLEAR_LEAD * counter_left < left:
            return replace(none, notes=_notes(counts))
        doubts += (counts,)
    if share.low < NEARLY_ALL:
        doubts += (f"The share explained is {share:.3f}, which leaves room for more.",)
    return replace(
        none,
        states=size.states,
        explained=share,
        source=spec(chosen, form),
        matrices=chosen.matrices,
        start=chosen.start,
        emits_from_state=form.emits_from_state,
        order=_table_order(chosen, held_out, left),
        notes=_notes(*doubts),
    )


def _notes(*texts: str) -> tuple[Note, ...]:
    return tuple(Note(text, "machine") for text in texts)


def _explained(rule: Rule, trial: Trial) -> Estimate | None:
    return explained([trial], [trial.gaps(rule(trial.tokens))])


def _left_by_counter(fitted: Trial, held_out: Trial) -> float:
    """The share that the best counter leaves. On short sequences it is nearly a machine."""
    scope = Scope(fitted.states, fitted.length, _COUNTER_ORDER, _COUNTER_ORDER, ())
    formula = search(sampled_target([fitted]), whole_target([fitted]), scope).formula
    if not formula.counters:
        return 1.0
    law = law_of_formula(formula, fitted.states, held_out.tokens)
    return float(held_out.gaps(law).sum() / held_out.spread.sum())


def _table_order(found: Machine, trial: Trial, left: float) -> int | None:
    """The order of a table that is as near to the machine as the model is, and is no larger."""
    law = Trial(trial.name, trial.tokens, found.law(trial.tokens))
    forgetful = Machine(found.long_run, found.matrices)
    order = 1
    while trial.states**order <= max(found.size**2, trial.states) and order <= trial.length // 2:
        contexts = sliding_window_view(trial.tokens, order, axis=1)
        looked_up = law.law.copy()
        last = forgetful.law(contexts.reshape(-1, order))[:, -1]
        looked_up[:, order - 1 :] = last.reshape(*contexts.shape[:2], -1)
        if law.gaps(looked_up).sum() <= max(left, EXACT) * law.spread.sum():
            return order
        order += 1
    return None
