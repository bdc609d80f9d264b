"""Does a hidden state hold the table of counts that an in-context counter needs?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import torch

from probes import core
from probes.core import Batch, Estimate, Note, OutOfScope, Result, Tokens, Verdict
from probes.models import Activations, HiddenStates, name_left_out
from probes.readouts import linear_maps
from probes.readouts.affine_maps import AffineMap, Features
from probes.readouts.count_tables import OtherRows, contexts_of, running_counts, smoothed
from probes.readouts.linear_maps import READABLE_R2, SHUFFLED, Squares, Table, standardised

CountsVerdict: TypeAlias = Literal["held", "nothing more", "weak"]

ALL_SITES = "all sites"
OWN_PREDICTION = "own prediction"
RECENT_TOKENS = "recent tokens"
SHORTER_CONTEXTS = "shorter contexts"

MIN_LEAD = 0.1
"""How far a site's R^2 must be above that of its nulls together."""

_MOST_CELLS = 512
_TOKENS_A_CONTEXT = 16
_RECENT = (2, 4)
_SHUFFLES = 3
_JOINT_WIDTH = 1024
_FEWEST_SEQUENCES = 16
_SHORTEST = 8
_STRONGEST_FIRST: tuple[CountsVerdict, ...] = ("held", "nothing more", "weak")


@dataclass(frozen=True)
class SiteCounts:
    """How well the other contexts' rows can be read from one site, as held-out R^2.

    Attributes:
        shuffled: From that site with the weights shuffled, at best. None if no weight shapes the
            site, or if it then overflows.
        together: From that and the other nulls at once.
        lead: `r2` less `together`.
        maps: For each current context, the map from the site to the other contexts' rows.
    """

    site: str
    verdict: CountsVerdict
    r2: Estimate
    shuffled: Estimate | None
    together: Estimate
    lead: Estimate
    maps: Mapping[int, AffineMap] = field(repr=False, compare=False)


@dataclass(frozen=True)
class CountsResult(Verdict, Result):
    """Whether any site holds the counts of the contexts that are not the current one.

    Attributes:
        verdict: "held" if some site has an R^2 of a half and a clear lead over its nulls; else
            "nothing more" if one has that R^2; else "weak".
        lags: Those of the tokens that make a context.
        positions: The first of those that were read, and the one after the last.
        sites: Each site's read-out, by name. With several, there is one of "all sites" too.
        nulls: The R^2 from the model's "own prediction", from the "recent tokens", and from the
            counts of "shorter contexts". Each also knows the position and the current context.
        notes: Why the verdict is uncertain, if it is.
    """

    verdict: CountsVerdict
    lags: tuple[int, ...]
    positions: tuple[int, int]
    sites: Mapping[str, SiteCounts]
    nulls: Mapping[str, Estimate]
    notes: tuple[Note, ...]

    @property
    def best(self) -> SiteCounts:
        """Of the sites with the overall verdict, the one with the highest R^2; alone, if it can."""
        own = [each for each in self.sites.values() if each.verdict == self.verdict]
        return max(own, key=lambda each: (each.site != ALL_SITES, each.r2.value))

    def to_frame(self) -> pd.DataFrame:
        """One row for each site."""
        return pd.DataFrame(
            {"site": each.site, "verdict": each.verdict}
            | core.columns(each.r2, "r2")
            | core.columns(each.shuffled, "shuffled")
            | core.columns(each.together, "together")
            | core.columns(each.lead, "lead")
            for each in self.sites.values()
        )


@dataclass(frozen=True)
class _Nulls:
    """The read-outs that need no site.

    Attributes:
        best: The errors of the best of them, alone or joined.
        joint: The features that a shuffled site is joined to.
    """

    alone: Mapping[str, Squares]
    best: Squares
    joint: Sequence[Table]

    @classmethod
    def of(cls, features: Mapping[str, Table], rows: OtherRows, contexts: int) -> "_Nulls":
        alone = {name: rows.errors(each) for name, each in features.items()}
        tried = list(alone.values())
        joint = list(features.values())
        # With two contexts, the frequencies and the current row fix the other row. What holds both
        # then holds the table, so the prediction is a null only without the frequencies.
        if contexts == 2:
            joint = [features[RECENT_TOKENS], features[SHORTER_CONTEXTS]]
            tried.append(rows.errors(features[RECENT_TOKENS], features[OWN_PREDICTION]))
        return cls(alone, min([*tried, rows.errors(*joint)], key=np.sum), joint)


def held_counts(
    hidden: HiddenStates, batch: Batch, lags: tuple[int, ...], seed: int
) -> CountsResult:
    """Read the counts from each site, on i.i.d. tokens, where the rows have least in common."""
    names = hidden.sites.layers
    contexts = _count_contexts(batch, lags)
    # Later on, a counter that slowly forgets would be marked down for counts that it never uses.
    stop = min(batch.length, max(_TOKENS_A_CONTEXT * contexts, 4 * max(lags)))
    read = slice(stop // 2, stop)
    width = sum(hidden.sites.widths[name] for name in names)
    affordable = linear_maps.FEATURE_CELLS // (stop * (width + contexts * batch.states))
    count = min(len(batch), max(_FEWEST_SEQUENCES, affordable))
    tokens = core.iid_tokens(batch.states, count, batch.length, seed)
    table = smoothed(running_counts(tokens[:, :stop], batch.states, lags)[:, read], batch.alpha)
    rows = OtherRows(table, contexts_of(tokens, batch.states, lags)[:, 1:][:, read])

    nulls = _Nulls.of(_plain_features(hidden, tokens, batch, lags, read), rows, contexts)

    own = hidden.read(tokens, names, read)
    seeds = range(seed, seed + _SHUFFLES)
    shuffles = [hidden.read_shuffled(tokens, names, each, read) for each in seeds]
    groups = {name: [name] for name in names}
    if len(names) > 1 and width <= _JOINT_WIDTH:
        groups[ALL_SITES] = list(names)
    sites = {}
    overflowing = []
    for name, group in groups.items():
        finite = [each for each in shuffles if each.keys() >= set(group)]
        controls = [_side_by_side(each, linear_maps.changed(each, own, group)) for each in finite]
        features = Features.side_by_side([linear_maps.features_of(n, own[n]) for n in group])
        sites[name] = _judged(name, features, controls, nulls, rows)
        if not finite:
            overflowing.append(name)

    verdict = _overall(sites)
    doubts = _doubts(verdict, sites, overflowing)
    if verdict != "held" and hidden.sites.left_out:
        doubts.append(" ".join(name_left_out(hidden.sites.left_out)))
    widest = max(hidden.sites.widths[name] for name in names)
    doubts += _doubt_if_too_few(count, (read.stop - read.start) / contexts, widest)
    return CountsResult(
        verdict=verdict,
        lags=lags,
        positions=(read.start, read.stop),
        sites=sites,
        nulls={name: rows.r_squared(errors) for name, errors in nulls.alone.items()},
        notes=tuple(Note(text, "counts") for text in doubts),
    )


def _count_contexts(batch: Batch, lags: Sequence[int]) -> int:
    contexts: int = batch.states ** len(lags)
    if contexts * batch.states > _MOST_CELLS:
        raise OutOfScope(
            f"The table has {contexts * batch.states:,} counts; the limit is {_MOST_CELLS}."
        )
    shortest = max(_SHORTEST, 4 * max(lags), 2 * contexts)
    if batch.length < shortest or len(batch) < _FEWEST_SEQUENCES:
        raise OutOfScope(
            f"Decoding these counts needs at least {_FEWEST_SEQUENCES} sequences of {shortest} "
            "tokens."
        )
    return contexts


def _plain_features(
    hidden: HiddenStates, tokens: Tokens, batch: Batch, lags: Sequence[int], read: slice
) -> dict[str, Table]:
    """What a model may have in hand without keeping the table."""
    log_probs = hidden.model.log_probs(tokens)[:, : read.stop]
    tokens = tokens[:, : read.stop]
    counts = running_counts(tokens, batch.states, lags).flatten(2)
    recent = [counts - _delayed(counts, tokens_back) for tokens_back in _RECENT]
    shorter = running_counts(tokens, batch.states, lags[:-1])
    features = {
        OWN_PREDICTION: [log_probs.exp(), log_probs],
        RECENT_TOKENS: recent,
        SHORTER_CONTEXTS: [shorter.flatten(2), smoothed(shorter, batch.alpha).flatten(2)],
    }
    position = torch.arange(read.stop).expand(tokens.shape)[..., None]
    return {
        name: standardised(torch.cat([*own, position], -1)[:, read])
        for name, own in features.items()
    }


def _delayed(counts: Table, tokens_back: int) -> Table:
    return torch.nn.functional.pad(counts, (0, 0, tokens_back, -tokens_back))


def _side_by_side(activations: Activations, names: Sequence[str]) -> list[Table]:
    return [standardised(activations[name]) for name in names]


def _judged(
    name: str,
    features: Features,
    controls: Sequence[Sequence[Table]],
    nulls: _Nulls,
    rows: OtherRows,
) -> SiteCounts:
    """`controls` has the same features under each shuffle, less those that it does not change."""
    errors, maps = rows.fit(features.values)
    shuffled = [rows.errors(*each) for each in controls if each]
    joined = [rows.errors(*each, *nulls.joint) for each in controls if each]
    # More features can overfit, so a joint fit need not be the best.
    together = min([nulls.best, *shuffled, *joined], key=np.sum)
    r2 = rows.r_squared(errors)
    lead = rows.lead(errors, together)
    return SiteCounts(
        site=name,
        verdict=_verdict(r2.value, lead.value),
        r2=r2,
        shuffled=rows.r_squared(min(shuffled, key=np.sum)) if shuffled else None,
        together=rows.r_squared(together),
        lead=lead,
        maps={context: features.raw_map(*each) for context, each in maps.items()},
    )


def _verdict(r2: float, lead: float) -> CountsVerdict:
    if r2 < READABLE_R2:
        return "weak"
    return "held" if lead >= MIN_LEAD else "nothing more"


def _overall(sites: Mapping[str, SiteCounts]) -> CountsVerdict:
    return min((each.verdict for each in sites.values()), key=_STRONGEST_FIRST.index)


def _doubts(
    verdict: CountsVerdict, sites: Mapping[str, SiteCounts], overflowing: Sequence[str]
) -> list[str]:
    """The verdict is certain if some site is sure to reach it, and none can pass it."""
    rank = _STRONGEST_FIRST.index

    def at_worst(site: SiteCounts) -> int:
        lead = 0 if site.site in overflowing else site.lead.low
        return rank(_verdict(site.r2.low, lead))

    def at_best(site: SiteCounts) -> int:
        return rank(_verdict(site.r2.high, site.lead.high))

    doubtful = [each for each in sites.values() if at_best(each) < rank(verdict)]
    if min(map(at_worst, sites.values())) > rank(verdict):
        doubtful += [each for each in sites.values() if each.verdict == verdict]
    doubts = []
    for each in {each.site: each for each in doubtful}.values():
        if each.site in overflowing:
            doubts.append(f"With {SHUFFLED}, {each.site} overflows, so that null is missing.")
        else:
            doubts.append(
                f"At {each.site}, R² is {each.r2:z.2f} and its lead over the nulls is "
                f"{each.lead:z.2f}; the bars are {READABLE_R2} and {MIN_LEAD}."
            )
    return doubts


def _doubt_if_too_few(sequences: int, rows_a_sequence: float, width: int) -> list[str]:
    wanted = int(np.ceil(2 * linear_maps.ROWS_A_FEATURE * width / rows_a_sequence))
    if sequences >= wanted:
        return []
    return [
        f"With only {sequences:,} sequences for a site of {width:,} dimensions, R² is too low. "
        f"It takes about {wanted:,}."
    ]
