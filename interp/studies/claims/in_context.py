"""When has a model learnt a chain's order in context?"""

from dataclasses import dataclass
from typing import Any

import probes
from interp.analysis import held_out
from interp.runs import Run
from interp.sources import MarkovSource
from probes.core import hedged, mean_divergence
from probes.models import as_predictor

BAYES_SHARE = 0.9


@dataclass(frozen=True)
class Attainment:
    """How near a model is to counting. `share` is its part of Bayes's gain over uniform."""

    algorithm: str
    counts: bool
    head_order: int
    matches_every_lag: bool
    bayes_gap: float
    share: float

    @property
    def success(self) -> bool:
        """Whether it counts at the source's order, a head matches every lag, and it nears Bayes."""
        return self.counts and self.matches_every_lag and self.share >= BAYES_SHARE


def attainment(model: Any, source: MarkovSource, length: int) -> Attainment:
    """Measure how well a model has learnt to count at the source's order."""
    batch = held_out(source, source.states, length)
    predictor = as_predictor(model, length)
    found = probes.algorithm(predictor, batch)
    head = probes.induction(predictor, batch).best
    law = batch.bayes_law
    assert law is not None and source.order is not None
    # From the laws, since sampled tokens would make the ratio noisy where there is little to gain.
    gap = float(mean_divergence(law, predictor.log_probs(batch.tokens), "second-half").mean())
    gain = float(mean_divergence(law, (0 * law + 1 / batch.states).log(), "second-half").mean())
    name = found.kind if found.order is None else f"{found.kind} {found.order}"
    return Attainment(
        algorithm=hedged(name, found.certain),
        counts=found.certain and (found.kind, found.order) == ("counts", source.order),
        head_order=head.order if head else 0,
        matches_every_lag=head is not None and head.order >= source.order,
        bayes_gap=gap,
        share=1 - gap / gain,
    )


def attainment_of(run: Run) -> Attainment:
    """The `attainment` of a run's last model, on its own source."""
    assert isinstance(run.source, MarkovSource)
    return attainment(run.model(), run.source, run.length)
