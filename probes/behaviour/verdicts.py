"""Which rival wins, and what that says of the model.

Of the rivals that fit alike, the one with the fewest numbers wins. A strategy has none.
The thresholds were fixed on the tuning set of the calibration zoo.
"""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from probes import core
from probes.behaviour.agreement import agreement, beyond_table, products
from probes.behaviour.formulas.formula import FADING, MATCHED_BETA, PLAIN_COUNTS, Formula, Number
from probes.behaviour.formulas.wording import describe, name_context, table_lags, written
from probes.behaviour.rivals import FORMULA, TABLE, Rival, Rivals
from probes.behaviour.trials import Rule, Trial
from probes.behaviour.unseen_chains import Lags, first_lags
from probes.core import MAX_LOOKUP_ORDER, MIN_LOSS_GAIN, Estimate, as_tokens, law_of, name_lags

Kind: TypeAlias = Literal["constant", "table", "counts", "copies", "inference", "unexplained"]


class Bar(NamedTuple):
    """A rival can win from the share `passes`, and be certain if its interval reaches `certain`."""

    passes: float
    certain: float

    def is_passed(self, rival: Rival) -> bool:
        return 1 - rival.left >= self.passes

    def doubts(self, share: Estimate | None) -> tuple[str, ...]:
        if share is None or share.low >= self.certain:
            return ()
        return (f"It explains only {share:.2f}; a certain verdict needs {self.certain}.",)


EXPLAINS = Bar(0.8, 0.85)
TABLE_EXPLAINS = Bar(0.85, 0.9)

FAINT_VARIATION = 0.02
"""In nats. Untrained weights move a prediction this far, but so does a table of a weak chain."""

EXACT = 1e-4
"""A rival that leaves under this share is the model itself."""

CLEAR_LEAD = 2.0
"""Of two rivals that both fit, one is told from the other if it leaves this many times less."""

MAIN_PART = 0.1
SMALL_PART = 0.01
"""Of a model that is part table and part counter, a part is main, or is named, from this share."""

_MIN_SLOPE = 0.25
_LONG_MEMORY = 0.1
"""A law with this share of its variance beyond a table cannot be mistaken for that table."""

_SAME_AS_FORMULA = 0.02
_REPEATS = 16


@dataclass(frozen=True)
class Decision:
    """A verdict before any attempt to refute it. `rule` is the winner's, if it takes any tokens."""

    kind: Kind
    description: str
    formula: str
    winner: Rival
    rule: Rule | None = None
    lags: Lags | None = None
    doubts: tuple[str, ...] = ()
    shares: dict[str, Estimate] = field(default_factory=dict)

    def doubting(self, *doubts: str) -> "Decision":
        return replace(self, doubts=(*self.doubts, *doubts))


def decide(rivals: Rivals, variation: Estimate) -> Decision:
    """The winner among the fitted rivals, unless a strategy that knows the source does as well."""
    followed = [each for each in rivals.strategies if EXPLAINS.is_passed(each)]
    fitted = _best_fitted(rivals)
    if not followed and variation.value < FAINT_VARIATION and not _is_exact(fitted, variation):
        return _constant(rivals, variation)
    strategy = next((each for each in followed if not _is_table(rivals, each)), None)
    if strategy is None:
        return fitted or _unexplained(rivals)
    if fitted is None:
        return _inference(strategy)
    if strategy.left > EXACT >= fitted.winner.left:
        return fitted
    if fitted.kind == "inference":
        return _inference(strategy)
    if fitted.winner.name == TABLE:
        return _looks_up_or_infers(rivals, fitted, strategy)
    return _counts_or_infers(rivals, fitted, strategy)


def _is_exact(fitted: Decision | None, variation: Estimate) -> bool:
    """However little a model moves, it is not constant if a rival has every move."""
    return fitted is not None and fitted.winner.left < EXACT and variation.value > 1e-7


def _best_fitted(rivals: Rivals) -> Decision | None:
    formula = rivals.reading.formula
    counts = bool(formula.counters) and EXPLAINS.is_passed(rivals.formula)
    looks_up = bool(rivals.lookup.lags) and TABLE_EXPLAINS.is_passed(rivals.table)
    if formula.kernels and EXPLAINS.is_passed(rivals.formula):
        if not (looks_up and _table_is_simpler(rivals)):
            return _counts(rivals, {}) if counts else _chooses_a_kernel(rivals)
    if not counts:
        return _table(rivals) if looks_up else None
    shares = _shares(rivals) if formula.lookups else {}
    counting = shares["counts"].value if shares else 1.0
    if counting >= MAIN_PART and not (looks_up and _table_is_simpler(rivals)):
        return _counts(rivals, shares)
    is_real = rivals.formula.left < rivals.table.left / CLEAR_LEAD**2
    if shares and is_real and (counting >= SMALL_PART or _is_whole(rivals)):
        return _mostly_table(rivals, shares)
    return _table(rivals) if looks_up else None


def _is_whole(rivals: Rivals) -> bool:
    """Whether the formula has every move of the model, and the table does not."""
    return rivals.formula.left < EXACT / 100 < EXACT < rivals.table.left


def _table_is_simpler(rivals: Rivals) -> bool:
    """Whether the table should win, where both it and a formula that counts fit."""
    formula = rivals.formula
    table = rivals.table
    if (formula.left < EXACT) != (table.left < EXACT):
        return table.left < EXACT
    if table.left < formula.left / CLEAR_LEAD or _knows_its_chain(rivals):
        return True
    # A counter that forgets within a token or two is a small table, written another way.
    states = rivals.batch.states
    numbers = states ** len(rivals.lookup.lags) * (states - 1)
    return len(rivals.lookup.lags) == 1 or numbers <= len(rivals.reading.formula.fitted)


def _knows_its_chain(rivals: Rivals) -> bool:
    return any(EXPLAINS.is_passed(each) and _is_table(rivals, each) for each in rivals.strategies)


def _shares(rivals: Rivals) -> dict[str, Estimate]:
    """What the formula explains, divided by how much it loses without each of its two parts."""
    formula = rivals.reading.formula
    as_logits = (n if n.name == "echo" else n._replace(name="bias") for n in formula.lookups)
    only_table = rivals.scored(rivals.refitted(Formula(dict.fromkeys(as_logits, 0.0))))
    only_counts = rivals.scored(rivals.refitted(formula.without(formula.lookups)))
    whole = np.concatenate([each.spread.mean(1) for each in rivals.formula.trials])
    left = [
        np.concatenate([gaps.mean(1) for gaps in each.gaps])
        for each in (rivals.formula, only_table, only_counts)
    ]

    def shares(whole: np.ndarray, both: np.ndarray, *alone: np.ndarray) -> np.ndarray:
        lost = np.stack([(each - both).clip(min=core.ROUNDING) for each in alone], axis=-1)
        return lost / lost.sum(-1, keepdims=True) * (1 - both / whole)[:, None]

    return dict(zip(("counts", "table"), core.bootstrap_each(shares, whole, *left), strict=True))


def _counts(rivals: Rivals, shares: dict[str, Estimate]) -> Decision:
    reading = rivals.reading
    description = describe(reading)
    if shares and shares["table"].value >= MAIN_PART:
        looks_up = f"looks up {name_context(table_lags(reading.formula))}"
        description = _both(description, shares["counts"], looks_up, shares["table"])
    else:
        shares = {}
    return Decision(
        "copies" if reading.copied_match else "counts",
        description,
        written(reading.formula, reading.states),
        rivals.formula,
        rivals.rule(reading.formula),
        reading.lags,
        (*EXPLAINS.doubts(rivals.formula.explained), *_doubts_of_lags(rivals)),
        shares,
    )


def _doubts_of_lags(rivals: Rivals) -> tuple[str, ...]:
    betas = rivals.reading.formula.named("beta")
    weak = sorted({n.lags[0] for n, beta in betas.items() if 0.5 < beta / MATCHED_BETA < 2})
    if not weak or rivals.formula.left < EXACT:
        return ()
    return (f"It matches only loosely at {name_lags(weak)}, so its lags are uncertain.",)


def _chooses_a_kernel(rivals: Rivals) -> Decision:
    found = replace(_counts(rivals, {}), kind="inference", lags=None)
    if rivals.formula.left < 10 * EXACT:
        return found
    return found.doubting("The fit is not exact, and a choice among tables can imitate counting.")


def _mostly_table(rivals: Rivals, shares: dict[str, Estimate]) -> Decision:
    counter = _counts(rivals, shares)
    lags = table_lags(rivals.reading.formula)
    looks_up = f"looks up {name_context(lags)}"
    description = _both(looks_up, shares["table"], describe(rivals.reading), shares["counts"])
    doubt = "A table is not the whole of it: a small part counts in context."
    mostly = replace(counter, kind="table", description=description, lags=lags, shares=shares)
    return mostly.doubting(doubt)


def _both(main: str, main_share: Estimate, other: str, other_share: Estimate) -> str:
    digits = int(min(main_share.value, other_share.value) < SMALL_PART)
    first, second = (f"{each.value:.{digits}%}" for each in (main_share, other_share))
    return f"{main} ({first} of it), and also {other} ({second})"


def _table(rivals: Rivals) -> Decision:
    lags = rivals.lookup.lags
    if copier := _position_copier(rivals):
        return copier
    doubts = TABLE_EXPLAINS.doubts(rivals.table.explained)
    if rivals.memory_fades and not any(_is_table(rivals, each) for each in rivals.strategies):
        doubts += (
            "Its memory fades rather than ends, and it was given no fixed chain to match. "
            "Inference over a hidden chain looks the same.",
        )
    rest = rivals.counter.agreement
    if rest and rest.score.low >= EXPLAINS.passes and rivals.table.left >= SMALL_PART:
        doubts += (f"What the table leaves follows the {rivals.counter.name} counter.",)
    description = f"looks up {name_context(lags)}"
    formula = f"p = table[{name_lags(lags)}]"
    return Decision("table", description, formula, rivals.table, rivals.lookup, lags, doubts)


def _position_copier(rivals: Rivals) -> Decision | None:
    """A table of one earlier token that only favours that same state, and so has one number.

    With two states, or for the current token, that is just a sticky chain's table.
    """
    lags = rivals.lookup.lags
    states = rivals.batch.states
    if len(lags) > 1 or lags == (1,) or states == 2 or _knows_its_chain(rivals):
        return None
    echo = Number("echo", lags=lags)
    formula = rivals.refitted(Formula({echo: 1.0}))
    copier = rivals.scored(formula)
    if formula.numbers[echo] <= 0 or copier.left > CLEAR_LEAD * rivals.table.left + SMALL_PART:
        return None
    description = f"copies {name_context(lags)}"
    doubts = EXPLAINS.doubts(copier.explained)
    rule = rivals.rule(formula)
    return Decision("copies", description, written(formula, states), copier, rule, lags, doubts)


def _constant(rivals: Rivals, variation: Estimate) -> Decision:
    by_position = rivals.experiment.trials[1].fitted.law.mean(0)

    def rule(tokens: np.ndarray) -> np.ndarray:
        return np.broadcast_to(by_position, (len(tokens), *by_position.shape))

    winner = Rival.of("constant", rule, rivals.experiment.held_out)
    constant = Decision("constant", "ignores the tokens", "p = constant", winner, rule)
    if variation.value < MIN_LOSS_GAIN:
        return constant
    return constant.doubting(
        f"The tokens do move it a little, by {variation.value:.3f} nats. Untrained weights do "
        "that, but so does a table of a weak chain, or a counter with much smoothing."
    )


def _unexplained(rivals: Rivals) -> Decision:
    nearest = min([rivals.formula, rivals.table, *rivals.strategies], key=lambda each: each.left)
    formula = written(rivals.reading.formula, rivals.batch.states)
    found = Decision(
        "unexplained", "follows no formula, table or law that was tried", formula, nearest
    )
    if rivals.batch.bayes_law is None:
        return found.doubting(
            "No Bayes law was tried, so it may be doing inference. Give the source that it was "
            "trained on to test that."
        )
    if nearest.explained is not None and nearest.explained.high >= EXPLAINS.passes:
        name = f"the {nearest.name}" if nearest.name in (FORMULA, TABLE) else nearest.name
        return found.doubting(f"It is close: {name} explains {nearest.explained:.2f}.")
    return found


def _inference(strategy: Rival) -> Decision:
    doubts = EXPLAINS.doubts(strategy.explained)
    description = f"follows {strategy.name}"
    return Decision("inference", description, f"p = {strategy.name}", strategy, doubts=doubts)


def _is_table(rivals: Rivals, strategy: Rival) -> bool:
    """Whether a strategy is a function of the last few tokens.

    Only orders whose contexts come up often can show that: with rare ones, any law seems to be.
    """
    (trial,) = strategy.trials
    orders = range(min(trial.length // 2 + 1, MAX_LOOKUP_ORDER) + 1)
    most_contexts = trial.tokens.size / 2 / _REPEATS
    frequent = [order for order in orders if trial.states**order <= most_contexts]
    tried = [order for order in orders if order in (rivals.batch.order, max(frequent, default=1))]
    residuals = (beyond_table(trial, strategy.laws[0], first_lags(order)) for order in tried)
    return any(np.abs(each).max() < 1e-6 for each in residuals)


def _looks_up_or_infers(rivals: Rivals, table: Decision, strategy: Rival) -> Decision:
    """A hidden chain forgets, so a short table nearly holds its Bayes law. Look at the rest."""
    (trial,) = strategy.trials
    (law,) = strategy.laws
    lags = rivals.lookup.lags
    beyond = agreement(trial, law, lags)
    if beyond is not None and beyond.slope.low >= _MIN_SLOPE:
        return _inference(strategy)
    rest, whole = (beyond_table(trial, law, each) for each in (lags, ()))
    if products(rest, rest).mean() >= _LONG_MEMORY * products(whole, whole).mean():
        return table
    tie = f"Inference and a table cannot be told apart: {strategy.name} is nearly a table"
    if rivals.table.gaps[0].mean() < strategy.gaps[0].mean() / CLEAR_LEAD**2:
        return table.doubting(f"{tie} of {name_context(lags)}.")
    return _inference(strategy).doubting(f"{tie} of {name_context(lags)}.")


def _counts_or_infers(rivals: Rivals, counter: Decision, strategy: Rival) -> Decision:
    """Set the strategy against the formula's bare counts, since the rest can imitate anything."""
    bare = rivals.reading.formula.only(*PLAIN_COUNTS, *FADING)
    rule = rivals.rule(rivals.refitted(bare))
    (batch,) = strategy.trials
    if _is_formula(rivals, strategy, bare):
        return counter
    function = rivals.batch.strategy_functions.get(strategy.name)
    trial = batch
    law = strategy.laws[0]
    if function is not None:
        trial = rivals.experiment.on_chains(counter.lags or ())
        law = law_of(strategy.name, function, as_tokens(trial.tokens), trial.states).numpy()
    left = trial.gaps(rule(trial.tokens)).mean()
    if left < EXACT * trial.spread.mean():
        return counter
    lead = left / (trial.gaps(law).mean() + core.ROUNDING)
    winner = _inference(strategy) if lead > 1 else counter
    if not 1 / CLEAR_LEAD < lead < CLEAR_LEAD:
        return winner
    if rivals.reading.memory is not None:
        # The counter had to be told how fast to forget, which the strategy knows already.
        return _inference(strategy)
    tie = f"Counting and inference cannot be told apart: {strategy.name} is nearly a counter."
    return winner.doubting(tie)


def _is_formula(rivals: Rivals, strategy: Rival, bare: Formula) -> bool:
    """Whether the strategy is itself a plain counter, as a sparse source's Bayes law is."""
    (batch,) = strategy.trials
    as_model = Trial(strategy.name, batch.tokens, strategy.laws[0]).first(32)
    lags = rivals.reading.lags
    alphas = rivals.batch.alpha * np.array([1, 1 / 4, 1 / 16, 4])
    alphas = [*alphas, np.exp(bare["log_alpha"])]
    laws = (core.add_alpha(as_model.tokens, batch.states, lags, each)[:, 1:] for each in alphas)
    left = min(as_model.gaps(law).mean() for law in laws)
    return left < _SAME_AS_FORMULA * as_model.spread.mean()
