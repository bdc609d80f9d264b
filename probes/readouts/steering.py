"""Does a model use the belief that it holds, or any other target?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from probes import core
from probes.core import Batch, Estimate, InputError, Note, Result, Verdict
from probes.models import Model, hidden_states_for
from probes.readouts import steering_targets
from probes.readouts.decoding import counted_lags
from probes.readouts.steering_trials import Trials
from probes.readouts.steering_verdicts import Judge, SiteSteering, SteeringVerdict, deciding_site


@dataclass(frozen=True)
class SteeringResult(Verdict, Result):
    """Whether the model's predictions follow an edit along the target. `result["gru"]` is a site.

    Attributes:
        verdict: "used" if some site is; "not used" if none is; "unclear" if edits cannot tell.
        target: What the sites were moved along, such as "the belief".
        sites: One for each site, and with several, a last one for "all sites" at once.
        pairs: How many pairs of sequences were steered, each in both directions.
        ceiling: `moved`, if the model is given the donor's own tokens.
        carried_ceiling: `carried`, for the same.
        notes: Why the verdict is unclear, if it is.
        left_out: For each site that could not be edited, the reason.
    """

    verdict: SteeringVerdict
    target: str
    sites: tuple[SiteSteering, ...]
    pairs: int
    ceiling: Estimate | None
    carried_ceiling: Estimate | None
    notes: tuple[Note, ...]
    left_out: Mapping[str, str] = field(hash=False)

    def __getitem__(self, site: str) -> SiteSteering:
        return {each.site: each for each in self.sites}[site]

    @property
    def best(self) -> SiteSteering:
        """The site that decides the verdict: alone if one can, and else the most followed."""
        return deciding_site(self.sites)

    def to_frame(self) -> pd.DataFrame:
        """One row for each site."""
        measures = ("moved", "carried", "control", "carried_control", "same_law", "strict")
        rows = []
        for each in self.sites:
            row: dict[str, Any] = {"site": each.site, "verdict": each.verdict}
            for name in (*measures, "readable"):
                row |= core.columns(getattr(each, name), name)
            rows.append(row)
        return pd.DataFrame(rows)


@core.probe
def steering(
    model: Model,
    batch: Batch,
    *,
    targets: Mapping[str, Any] | None = None,
    counts: bool | int | Sequence[int] = False,
    lag: int | None = None,
    each_site: bool = True,
    seed: int = 0,
) -> SteeringResult:
    """Move each site along the belief, or another target, and see whether the prediction follows.

    At one position, a site is moved as it would move if the target were that of another sequence,
    the donor. The counterfactual is the donor's law, there and at the next two positions. Any
    site that holds the next-token law moves the prediction there, so "used" takes more.

    Args:
        model: Any `nn.Module` with hidden states. `Adapter(model, sites=...)` chooses them.
        batch: From a source with beliefs, unless another target is named. Directions are fitted on
            half of it, and pairs drawn from the rest. It takes up to 1,024 sequences.
        targets: One target of your own instead, by name, as in `decoding`. The law is the batch's
            Bayes law or, if it has none, the model's own prediction.
        counts: A counter's table instead, as in `decoding`. The law is that counter's.
        lag: An earlier token instead; 0 is the current one. The law is as for `targets`.
        each_site: False edits only all the sites at once, which is quicker for a deep model.
        seed: Seeds the control's directions, and the i.i.d. tokens for `counts`.

    Returns:
        A `SteeringResult`: the `verdict`, and for each of the `sites` how far the prediction
        `moved`, how far that was `carried`, and the `control`. `interp.plot` draws it.
    """
    if (targets is not None) + (counts is not False) + (lag is not None) > 1:
        raise InputError("Give only one of targets, counts and lag. Steer them in separate calls.")
    hidden = hidden_states_for(model, batch, or_inert=True)
    core.check_can_halve(batch)
    width = sum(hidden.sites.widths.values())
    count = steering_targets.affordable_sequences(steering_targets.WINDOW * width)
    if targets is not None:
        target = steering_targets.own_target(hidden.model, batch, targets, count)
    elif counts is not False:
        target = steering_targets.counts_target(batch[:count], counted_lags(counts, batch), seed)
    elif lag is not None:
        target = steering_targets.lag_target(hidden.model, batch[:count], lag)
    else:
        target = steering_targets.belief_target(batch[:count])

    names = (*hidden.sites.layers, *hidden.sites.inert)
    trials = Trials(hidden, names, target, seed)
    judge = Judge(trials, target)
    sites = judge.sites(names, each_site)

    left_out = {k: why for k, why in hidden.sites.left_out.items() if k not in hidden.sites.inert}
    verdict, doubts = judge.overall(sites, left_out)
    return SteeringResult(
        verdict=verdict,
        target=target.name,
        sites=sites,
        pairs=len(trials.pairs.rows) // 2,
        ceiling=judge.ceiling.here,
        carried_ceiling=judge.ceiling.later,
        notes=tuple(Note(text, "steering") for text in doubts),
        left_out=left_out,
    )
