"""From the effects of edits to steering's verdicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from probes.core import Estimate
from probes.models import name_left_out
from probes.readouts.beliefs import READABLE_R2
from probes.readouts.held_counts import ALL_SITES
from probes.readouts.steering_targets import Target
from probes.readouts.steering_trials import Following, Trials

SteeringVerdict: TypeAlias = Literal["used", "not used", "unclear"]

FOLLOWS = 0.5
"""A prediction follows an edit if it goes this far towards the counterfactual."""

IGNORES = 0.1
"""It ignores an edit if it goes less far than this."""

MIN_LEAD = 0.25
"""How far it must go beyond each null."""

_MOST_BROKEN = 0.05
_ALIGNED = 0.5


@dataclass(frozen=True)
class SiteSteering:
    """How far the prediction follows an edit to one site: 0 is not at all, and 1 all the way.

    A share is None if the pairs' laws do not differ at those positions.

    Attributes:
        moved: At the position of the edit.
        carried: At the next two positions.
        control: `moved` for a random edit of the same size.
        carried_control: `carried` for that edit.
        same_law: `carried` in the pairs whose next-token laws agree, if there are enough.
        strict: The deciding share, for an edit that holds the recent tokens fixed. It is measured
            only if the site passes the other tests.
        readable: The R^2 of a linear read-out of the pairs' differences in the target.
        reason: The verdict's grounds, as a sentence.
    """

    site: str
    verdict: SteeringVerdict
    moved: Estimate | None
    carried: Estimate | None
    control: Estimate | None
    carried_control: Estimate | None
    same_law: Estimate | None
    strict: Estimate | None
    readable: Estimate
    reason: str


def deciding_site(sites: Sequence[SiteSteering]) -> SiteSteering:
    def rank(site: SiteSteering) -> tuple[bool, bool, bool, float]:
        is_used = site.verdict == "used"
        followed = sum(each.value for each in (site.moved, site.carried) if each)
        return is_used, is_used and site.site != ALL_SITES, site.verdict == "unclear", followed

    return max(sites, key=rank)


class Judge:
    """The verdicts. Each needs the whole of every interval behind it."""

    def __init__(self, trials: Trials, target: Target) -> None:
        self._trials = trials
        self._target = target
        self.ceiling = trials.ceiling()
        # Random weights can follow by chance, most of all where the laws differ little.
        explained = trials.explained()
        self._predicts = explained is None or explained.low > 0
        is_poor = explained is not None and explained.high < IGNORES
        self._is_unrelated = is_poor and trials.alignment().high < _ALIGNED
        # A target that accounts for a part of the donor's law can take a prediction only so far.
        self._reach_here = 1.0
        self._reach_later = 1.0
        # One that fixes the law gives a full move at any site that holds the prediction.
        self._shifted: Estimate | None = None
        if not target.is_sufficient:
            self._shifted = trials.shifted_prediction()
            accounted = trials.accounted()
            self._reach_here = _reach(accounted.here)
            self._reach_later = _reach(accounted.later)

    def sites(self, names: Sequence[str], each_site: bool) -> tuple[SiteSteering, ...]:
        """Edit each site, and then all at once, since one may make up for another."""
        if len(names) == 1:
            return (self._site(names[0], names),)
        together = self._site(ALL_SITES, names)
        if not each_site:
            return (together,)
        alone = [self._site(name, [name]) for name in names]
        if together.verdict != "not used" and all(each.verdict == "not used" for each in alone):
            reason = "The prediction ignores an edit to it alone, but not one to all the sites."
            alone = [replace(each, verdict="unclear", reason=reason) for each in alone]
        return (*alone, together)

    def _site(self, name: str, group: Sequence[str]) -> SiteSteering:
        steered = self._trials.steered(group)
        control = self._trials.control(group)
        verdict, reason, strict = self._verdict(group, steered, control)
        return SiteSteering(
            site=name,
            verdict=verdict,
            moved=steered.here,
            carried=steered.later,
            control=control.here,
            carried_control=control.later,
            same_law=steered.same_law,
            strict=strict,
            readable=self._trials.readable(group),
            reason=reason,
        )

    def _verdict(
        self, group: Sequence[str], steered: Following, control: Following
    ) -> tuple[SteeringVerdict, str, Estimate | None]:
        name = self._target.name
        if self._is_unrelated:
            return "not used", "The model's predictions have little to do with the law.", None
        if not (self._reach_here or self._reach_later):
            reason = f"The law hardly depends on {name}, so there is little to follow."
            return "unclear", reason, None
        is_carried = _follows(steered.later, self._reach_later, control.later)
        is_moved = _follows(steered.here, self._reach_here, control.here)
        is_computed = is_moved and _follows(steered.here, self._reach_here, self._shifted)
        if is_carried and steered.same_law and steered.same_law.low < MIN_LEAD * self._reach_later:
            return "unclear", "The edit is carried, but not where the next-token laws agree.", None
        if (is_carried or is_computed) and not self._predicts:
            reason = "The prediction follows the edit, but is no better than a constant one."
            return "unclear", reason, None
        if is_carried or is_computed:
            return self._against_recent_tokens(group, is_carried)
        if steered.broken > _MOST_BROKEN:
            return "unclear", f"The model gives NaN after {steered.broken:.0%} of the edits.", None
        if not self._trials.pairs.horizon:
            reason = (
                f"Too few pairs differ in {name} and share their next token, so nothing is known "
                "of later predictions. More sequences may help."
            )
            return "unclear", reason, None
        if self._is_ignored(steered):
            return "not used", "The prediction does not follow the edit.", None
        if not is_moved:
            return "unclear", "The prediction follows the edit only in part.", None
        reason = "An edit to any site that holds the next-token law would be followed as far."
        if steered.later and steered.later.high >= IGNORES * self._reach_later:
            reason = "The prediction follows the edit, but later ones at most in part."
        return "unclear", reason, None

    def _against_recent_tokens(
        self, group: Sequence[str], is_carried: bool
    ) -> tuple[SteeringVerdict, str, Estimate | None]:
        """An edit also moves a site's copies of the recent tokens, which go with the target."""
        reason = "The prediction follows further than at a site that holds only the prediction."
        if is_carried:
            reason = "The edit is carried to later predictions."
        steered = self._trials.steered_strictly(group)
        if steered is None:
            return "used", reason, None
        strict = steered.here
        reach = self._reach_here
        if is_carried:
            strict = steered.later
            reach = self._reach_later
        assert strict is not None
        if strict.low < IGNORES * reach:
            reason = "The prediction follows the edit, but copies of the recent tokens may do that."
            return "unclear", reason, strict
        return "used", reason, strict

    def _is_ignored(self, following: Following) -> bool:
        shares = ((following.here, self._reach_here), (following.later, self._reach_later))
        return all(share.high < IGNORES * (reach or 1) for share, reach in shares if share)

    def overall(
        self, sites: Sequence[SiteSteering], left_out: Mapping[str, str]
    ) -> tuple[SteeringVerdict, list[str]]:
        """The model's verdict, and why it is unclear if it is."""
        best = deciding_site(sites)
        if best.verdict == "used":
            return "used", []
        if best.verdict == "unclear":
            return "unclear", [best.reason]
        if self._is_unrelated or self._is_ignored(self.ceiling):
            return "not used", []
        doubts = name_left_out(left_out)
        if all(each.readable.low < READABLE_R2 for each in sites):
            doubts.append(
                f"The prediction follows the donor's tokens but no edit, and no site holds "
                f"{self._target.name} linearly. The model may use it in another form."
            )
        if doubts:
            return "unclear", doubts
        return "not used", []


def _reach(accounted: Estimate | None) -> float:
    """The share of the gap between the laws that the target accounts for; 0 if it is slight."""
    if accounted is None or accounted.low < IGNORES:
        return 0.0
    return min(accounted.value, 1.0)


def _follows(share: Estimate | None, reach: float, null: Estimate | None) -> bool:
    if share is None or null is None or not reach:
        return False
    return share.low >= max(FOLLOWS * reach, null.high + MIN_LEAD * reach)
