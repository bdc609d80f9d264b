"""Claims 13 to 16: Constant Depth Suffices (Rajaraman et al., 2024)."""

from math import nan
from typing import Any

import numpy as np
import torch

import probes
from interp import sources
from interp.analysis import held_out
from interp.runs import Run
from interp.studies.claims.claim import SEEDS, Check, Claim, Evidence, curves
from interp.studies.claims.in_context import attainment_of
from interp.studies.claims.protocols import FEW_NEW_SEEDS, markov_gpt
from probes.core import Batch, Law, context_ids, mean_divergence
from probes.models import as_predictor

PAPER = "Constant Depth"
NEAR_BAYES = 0.03
NEAR_KERNEL = 0.05
FIXED = "fixed kernel"
IN_CONTEXT = "in context"


def _order(order: int, **settings: Any) -> dict[str, Any]:
    return {"recipe": f"order-{order}", "seeds": SEEDS, "set": settings}


def _two_layers(found: Evidence) -> list[Check]:
    judged = {"order-2": 2, "order-3": 3, "order-4": 4}
    larger = ["order-3-three-heads", "order-3-three-layers"]
    checks = []
    for sweep in [*judged, *larger]:
        gap = found.values(sweep, "bayes gap")
        head = found.values(sweep, "induction order")
        if order := judged.get(sweep):
            # At high orders there is so little to count that a small gap alone would prove nothing.
            what = f"{sweep}: Bayes gap <= {NEAR_BAYES} and a head of order {order}"
            checks.append(Check.yes(what, (gap <= NEAR_BAYES) & (head == order)))
        checks.append(Check(f"{sweep}: Bayes gap", gap))
        checks.append(Check(f"{sweep}: order of the best head", head))
    for sweep in ["order-3", *larger]:
        checks.append(Check(f"{sweep}: step to 4-gram", found.values(sweep, "step to 4-gram")))
    return checks


def _both_tasks(states: int, order: int, steps: int, layers: int) -> dict[str, Any]:
    """The authors' model, on the one kernel of their code and on the fresh ones of their text."""
    fixed = f"chain:states={states},order={order}"
    fresh = f"dirichlet:states={states},order={order}"
    protocol = markov_gpt(fixed, 128, steps, layers=layers, width=32, tied=False, checkpoints=16)
    variants = {FIXED: {"source": fixed}, IN_CONTEXT: {"source": fresh}}
    return protocol | {"seeds": FEW_NEW_SEEDS, "variants": variants}


def _what_it_is(found: Evidence, task: str, order: int) -> list[Check]:
    is_table = found.runs_algorithm("direct", "table", order, task)
    counts = found.runs_algorithm("direct", "counts", order, task)
    return [
        Check(f"{task}: is a table of order {order}", is_table),
        Check(f"{task}: counts at order {order}", counts),
        Check(f"{task}: order of the best head", found.values("direct", "induction order", task)),
    ]


def _learns_kernel(found: Evidence, reference: str = "") -> Check:
    gaps = found.values("direct", "bayes gap", FIXED)
    return Check(f"{FIXED}: gap to the kernel", gaps, high=NEAR_KERNEL, reference=reference)


def passes_first_order_table(run: Run) -> bool:
    """Whether some checkpoint is a table of order 1: on one kernel, that is a bigram plateau."""
    batch = held_out(run.source, run.states, run.length, 64)
    verdicts = (probes.algorithm(model, batch) for _, model in run.checkpoints())
    return any((each.kind, each.order) == ("table", 1) for each in verdicts)


def best_table(batch: Batch, order: int) -> Law:
    """The mean of the true law after each context of the last `order` tokens."""
    assert batch.true_law is not None
    contexts = context_ids(batch.tokens.numpy(), batch.states, range(1, order + 1))[:, 1:]
    # The first few slots have no full context, and share group 0.
    groups = torch.from_numpy(contexts + 1)
    sums = batch.true_law.new_zeros(batch.states**order + 1, batch.states)
    sums = sums.index_put((groups,), batch.true_law, accumulate=True)[groups]
    return sums / sums.sum(-1, keepdim=True)


def end_of_plateau(run: Run) -> float:
    """The last checkpoint that is nearer the best table of order 1 than that of any other order.

    Unlike `probes.algorithm`, this sees a trained table however little it varies.
    """
    batch = run.source.sample(512, run.length, 1)
    tables = [best_table(batch, order) for order in range(batch.order + 1)]
    end = nan
    for step, model in run.checkpoints():
        guess = as_predictor(model).log_probs(batch.tokens)
        distances = [mean_divergence(table, guess, "second-half").mean() for table in tables]
        if np.argmin(distances) == 1:
            end = step
    return end


def _five_states(found: Evidence) -> list[Check]:
    phases = found.values("direct", "phases label", IN_CONTEXT)
    plateau = map(passes_first_order_table, found.runs("direct", FIXED))
    ends = map(end_of_plateau, found.runs("direct", FIXED))
    return [
        Check.yes(f"{FIXED}: is for a time a table of order 1", plateau),
        Check(f"{FIXED}: last checkpoint nearest the best table of order 1", ends),
        _learns_kernel(found),
        *_what_it_is(found, FIXED, 3),
        Check.yes(f"{IN_CONTEXT}: has a bigram phase", phases.str.contains("bigram")),
        Check.yes(f"{IN_CONTEXT}: ends past it", phases.str.endswith(("trigram", "-gram"))),
        Check(f"{IN_CONTEXT}: Bayes gap", found.values("direct", "bayes gap", IN_CONTEXT)),
        *_what_it_is(found, IN_CONTEXT, 3),
    ]


def _decay(found: Evidence) -> list[Check]:
    ratio = found.values("order-4", "head 0.0 lag ratio")
    fit = found.values("order-4", "head 0.0 lag fit")
    return [
        Check("head 0.0: ratio from one lag to the next", ratio, 0.2, 0.8, reference="< 1"),
        Check("head 0.0: R^2 of that law", fit, low=0.95, reference="1"),
    ]


def least_gap_in_context(order: int, length: int) -> float:
    """KL(true kernel || Bayes) over all positions: no predictor of fresh chains does better."""
    batch = sources.source("dirichlet", order=order).sample(256, length, 1)
    assert batch.true_law is not None and batch.bayes_law is not None
    return float(mean_divergence(batch.true_law, batch.bayes_law.log(), "all").mean())


def _high_orders(found: Evidence) -> list[Check]:
    successes = [attainment_of(run).success for run in found.runs("direct", IN_CONTEXT)]
    checks = [
        _learns_kernel(found, reference="0.033"),
        *_what_it_is(found, FIXED, 8),
        Check.yes(f"{IN_CONTEXT}: succeeds", successes),
        Check(f"{IN_CONTEXT}: Bayes gap", found.values("direct", "bayes gap", IN_CONTEXT)),
        *_what_it_is(found, IN_CONTEXT, 8),
    ]
    for length in (32, 128, 512, 2048):
        gap = least_gap_in_context(8, length)
        checks.append(Check(f"least gap to the kernel in context, length {length}", [gap]))
    return checks


CLAIMS = (
    Claim(
        13,
        PAPER,
        "Two layers with one head learn orders 2, 3 and 4, if trained long enough.",
        minutes=19,
        sweeps={
            **{f"order-{order}": _order(order) for order in (2, 3, 4)},
            "order-3-three-heads": _order(3, heads=[3, 1], head_width=16),
            "order-3-three-layers": _order(3, layers=3),
        },
        judge=_two_layers,
        figures={"order-4": curves("order-4")},
    ),
    Claim(
        14,
        PAPER,
        "With five states at order 3, there is a bigram plateau, and then the model gets past it.",
        minutes=8,
        sweeps={"direct": _both_tasks(states=5, order=3, steps=10_000, layers=2)},
        judge=_five_states,
        figures={"direct": curves("direct")},
    ),
    Claim(
        15,
        PAPER,
        "An early layer's attention decays geometrically.",
        minutes=4,
        # With relative values a head can tell lags apart without weighing them differently.
        sweeps={"order-4": _order(4, positions="relative-keys")},
        judge=_decay,
    ),
    Claim(
        16,
        PAPER,
        "Three layers with one head learn higher orders, up to 8.",
        minutes=35,
        sweeps={"direct": _both_tasks(states=2, order=8, steps=25_000, layers=3)},
        judge=_high_orders,
        figures={"direct": curves("direct")},
    ),
)
