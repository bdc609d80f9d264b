"""When has a model learnt a chain's order in context?"""

from dataclasses import dataclass
from typing import Any

import probes
from interp.analysis import held_out
from interp.runs import Run
from probes.core import mean_divergence
from probes.models import as_predictor

BAYES_SHARE = 0.9


@dataclass(frozen=True)
class Attainment:
    """`share` is the part of the Bayes predictor's gain over uniform that the model has."""

    algorithm: str
    counts: bool
    head_order: int
    matches_every_lag: bool
    bayes_gap: float
    share: float

    @property
    def success(self) -> bool:
        return self.counts and self.matches_every_lag and self.share >= BAYES_SHARE


def attainment(model: Any, source: Any, length: int) -> Attainment:
    """Success: it counts at the source's order, a head matches every lag, and it nears Bayes."""
    batch = held_out(source, source.states, length)
    predictor = as_predictor(model, length)
    found, head = probes.algorithm(predictor, batch), probes.induction(predictor, batch).best
    law = batch.bayes_law
    assert law is not None
    # From the laws, since sampled tokens would make the ratio noisy where there is little to gain.
    gap, gain = (
        float(mean_divergence(law, log_probs, "second-half").mean())
        for log_probs in (predictor.log_probs(batch.tokens), (0 * law + 1 / batch.states).log())
    )
    order = "" if found.order is None else f" {found.order}"
    return Attainment(
        algorithm=f"{found.kind}{order}{'' if found.certain else ' (uncertain)'}",
        counts=found.certain and (found.kind, found.order) == ("counts", source.order),
        head_order=head.order if head else 0,
        matches_every_lag=head is not None and head.order >= source.order,
        bayes_gap=gap,
        share=1 - gap / gain,
    )


def attainment_of(run: Run) -> Attainment:
    return attainment(run.model(), run.source, run.length)
