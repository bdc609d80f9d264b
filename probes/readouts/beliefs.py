"""Do a model's hidden states hold the source's beliefs, and is that any surprise?"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from probes import core
from probes.core import Batch, Estimate, JointBelief, MeanKernel, Note, OutOfScope, Result, Verdict
from probes.models import HiddenStates, Model, hidden_states_for, name_left_out
from probes.readouts import linear_maps
from probes.readouts.affine_maps import AffineMap, Features
from probes.readouts.belief_targets import (
    FEWEST_SEQUENCES,
    BeliefTarget,
    batch_and_target,
    part_targets,
)
from probes.readouts.held_counts import CountsResult, held_counts
from probes.readouts.linear_maps import (
    READABLE_R2,
    RIDGES,
    SHUFFLED,
    Squares,
    Table,
    r_squared,
    squared_errors,
    standardised,
)

BeliefVerdict: TypeAlias = Literal["more", "nothing more", "weak"]

NEXT_TOKEN = "next-token law"
PAST_TOKENS = "past tokens"
ALL_LAYERS = "all layers"

MIN_EXCESS = 0.25
"""The share, of what all the nulls together leave, that the model must explain."""

NOTHING_LEFT = 0.01
"""If the nulls leave less of the variance than this, no model can show more than they do."""

_PAST_COLUMNS = 256
_PAIRED_STATES = 16


@dataclass(frozen=True)
class BeliefsResult(Verdict, Result):
    """Held-out R^2 of affine read-outs of the belief: 1 if exact, and about 0 for none at all.

    Attributes:
        verdict: "weak" if `r2` is under a half. Else "more" if the model holds clearly more of the
            belief than all the nulls together, and "nothing more" if not. For a kernel it is the
            verdict of `counts`, with "more" for "held".
        r2: From all the `sites`, side by side.
        layers: From each of them alone.
        nulls: From the Bayes "next-token law"; from the "past tokens"; and from the sites of the
            same model with "shuffled weights".
        together: From all the nulls at once, with the law's logits and its copy for each token.
        excess: The share of what `together` leaves that the model explains; None if it leaves none.
        notes: Why the verdict is uncertain, if it is.
        true: Some held-out beliefs.
        decoded: The same, as read from all the layers.
        sites: The hidden states that were read. A transformer's are its streams after each layer.
        left_out: For each site that failed a check, the reason.
        maps: From the raw activations of each site, and of "all layers", to the belief.
        columns: The names of the belief's numbers, such as "1:2" for state 2 of part 1.
        rows: For a kernel, the context of each row.
        parts: For a joint belief, the same for the posterior over the "part", and for the "state
            in part 0" and so on. None for one that never varies, or whose part is too rare.
        counts: For a kernel, the read-out of the rows that the prediction does not give away.
    """

    verdict: BeliefVerdict
    r2: Estimate
    layers: tuple[Estimate, ...]
    nulls: Mapping[str, Estimate]
    together: Estimate
    excess: Estimate | None
    notes: tuple[Note, ...]
    true: Float[np.ndarray, "sequence position hidden"] = field(repr=False, compare=False)
    decoded: Float[np.ndarray, "sequence position hidden"] = field(repr=False, compare=False)
    sites: tuple[str, ...]
    left_out: Mapping[str, str]
    maps: Mapping[str, AffineMap] = field(repr=False, compare=False)
    columns: tuple[str, ...] = field(repr=False, compare=False)
    rows: tuple[str, ...] = field(repr=False, compare=False)
    parts: Mapping[str, "BeliefsResult | None"] = field(default_factory=dict)
    counts: CountsResult | None = None

    @property
    def null(self) -> Estimate:
        """The larger of the two nulls that need no model."""
        return max(self.nulls[NEXT_TOKEN], self.nulls[PAST_TOKENS], key=float)

    def to_frame(self) -> pd.DataFrame:
        """One row for each read-out, the model's first. Its `parts` have frames of their own."""
        own = dict(zip(self.sites, self.layers, strict=True))
        own[ALL_LAYERS] = self.r2
        return pd.DataFrame(
            {
                "from": name,
                "is_null": name not in own,
                **core.columns(r2, "r2"),
                "verdict": self.verdict,
            }
            for name, r2 in {**own, **self.nulls, "all nulls": self.together}.items()
        )


@core.probe
def beliefs(model: Model, batch: Batch, *, seed: int = 0) -> BeliefsResult:
    """Read the source's beliefs from the hidden states, and say whether that shows anything.

    A belief is the posterior over what the source hides, such as a state or a kernel. An affine
    map is fitted on half of the sequences, at every position, and scored on the rest, after Shai
    et al. (2024). Untrained models score high too, so read the verdict and not only the R^2.

    Args:
        model: Any `nn.Module` with hidden states. `Adapter(model, sites=...)` chooses them.
        batch: From a source with beliefs, or your own with a `belief_function` and a `bayes_law`.
            About 20,000 tokens are enough for a small model.
        seed: Seeds the shuffling of the weights for the null. The model is left as it was.

    Returns:
        A `BeliefsResult`: the `verdict`, `r2`, `layers`, `nulls` and the fitted `maps`; for a
        mixture of hidden chains, its `parts` too. `interp.plot` draws it.
    """
    hidden = hidden_states_for(model, batch)
    features = sum(hidden.sites.widths[name] for name in hidden.sites.layers)
    _check_scope(batch, features)
    function = batch.belief_function
    counts = None
    if isinstance(function, MeanKernel) and function.lags:
        counts = held_counts(hidden, batch, function.lags, seed)
    batch, target = batch_and_target(batch, features)
    reader = _Reader(hidden, batch, seed)
    found = reader.read(target)
    if counts is not None:
        # On a chain's own tokens, the current row and the frequencies give most of a small table:
        # as much as an exact counter's raw counts do. So `excess` cannot decide.
        verdict = "more" if counts.verdict == "held" else counts.verdict
        return replace(found, verdict=verdict, notes=counts.notes, counts=counts)
    if isinstance(function, JointBelief):
        targets = part_targets(target.values, function)
        parts = {name: reader.read(t) if t.can_be_read else None for name, t in targets.items()}
        return replace(found, parts=parts)
    return found


def _check_scope(batch: Batch, features: int) -> None:
    if batch.belief_function is None or batch.bayes_law is None:
        raise OutOfScope(
            "This batch has no beliefs to decode. Sample a hidden chain, a pool, a mixture, a "
            "tree, repeats or Dirichlet chains, or give your own Batch a belief_function and a "
            "bayes_law."
        )
    if features > core.MAX_BELIEF_FEATURES:
        raise OutOfScope(
            f"The hidden states have {features:,} dimensions in all; the limit for beliefs is "
            f"{core.MAX_BELIEF_FEATURES:,}. Choose some with probes.Adapter(model, sites=...); "
            "probes.decoding takes targets one layer at a time."
        )
    if len(batch) < FEWEST_SEQUENCES:
        raise OutOfScope(f"Decoding beliefs needs at least {FEWEST_SEQUENCES} sequences.")


class _Reader:
    """A model's activations on a batch, and the nulls' features, to read any belief from."""

    def __init__(self, hidden: HiddenStates, batch: Batch, seed: int) -> None:
        assert batch.bayes_law is not None
        self._sites = hidden.sites
        names = hidden.sites.layers
        own = hidden.read(batch.tokens, names)
        disturbed = hidden.read_shuffled(batch.tokens, names, seed)
        controlled = linear_maps.changed(disturbed, own, list(disturbed))
        self._uncontrolled = [name for name in names if name not in controlled]
        self._streams = {name: linear_maps.features_of(name, own[name]) for name in names}
        nothing = batch.bayes_law[..., :0]
        shuffled = [standardised(disturbed[name]) for name in controlled]
        del own, disturbed
        self._nulls = {
            NEXT_TOKEN: standardised(batch.bayes_law),
            PAST_TOKENS: _past_tokens(batch),
            SHUFFLED: torch.cat([nothing, *shuffled], -1),
        }
        self._law_features = _law_features(batch)

    def read(self, target: BeliefTarget) -> BeliefsResult:
        """Fit the read-outs and their nulls, and judge them."""
        values = target.values
        weights = target.weights
        maps = {}
        layers = []
        for name, stream in self._streams.items():
            decoded, maps[name] = linear_maps.predict_with_map(stream, values, RIDGES, weights)
            layers.append(squared_errors(decoded, values, weights))
        nulls, together = self._null_errors(target)
        streams = Features.side_by_side(list(self._streams.values()))
        decoded, maps[ALL_LAYERS] = linear_maps.predict_with_map(streams, values, RIDGES, weights)
        errors = squared_errors(decoded, values, weights)
        r2 = r_squared(errors, values, weights)
        together_r2 = r_squared(together, values, weights)
        excess = None
        if together_r2.value < 1 - NOTHING_LEFT:
            excess = core.bootstrap(lambda own, left: 1 - own / left, errors, together)
        verdict, doubts = _verdict(r2, excess)
        if verdict == "more" and self._uncontrolled:
            doubts.append(
                f"There is no null of {SHUFFLED} for {core.series(self._uncontrolled)}: a shuffle "
                "has no effect there, or overflows."
            )
        if verdict != "more" and excess is not None:
            doubts += name_left_out(self._sites.left_out)
        doubts += _doubt_if_too_few(target.counted_tokens, streams.values.shape[-1])
        return BeliefsResult(
            verdict=verdict,
            r2=r2,
            layers=tuple(r_squared(each, values, weights) for each in layers),
            nulls={name: r_squared(each, values, weights) for name, each in nulls.items()},
            together=together_r2,
            excess=excess,
            notes=tuple(Note(text, "beliefs") for text in doubts),
            true=target.some(values[linear_maps.HELD_OUT]).numpy(),
            decoded=target.some(decoded).numpy(),
            sites=self._sites.layers,
            left_out=self._sites.left_out,
            maps=maps,
            columns=target.columns,
            rows=target.rows,
        )

    def _null_errors(self, target: BeliefTarget) -> tuple[dict[str, Squares], Squares]:
        """Those of each null alone, and of them all together."""

        def errors_of(*features: Table) -> Squares:
            inputs = torch.cat(features, -1)
            decoded = linear_maps.predict(inputs, target.values, RIDGES, target.weights)
            return squared_errors(decoded, target.values, target.weights)

        alone = {name: errors_of(features) for name, features in self._nulls.items()}
        plain = [self._nulls[NEXT_TOKEN], self._nulls[PAST_TOKENS], self._law_features]
        joined = [errors_of(*plain, self._nulls[SHUFFLED]), errors_of(*plain)]
        # More features can overfit, so a joint fit need not be the best.
        return alone, min([*joined, *alone.values()], key=np.sum)


def _past_tokens(batch: Batch) -> Table:
    """The token at each lag. Where there are too many lags, the nearest and the frequencies."""
    one_hot = torch.nn.functional.one_hot(batch.tokens, batch.states).double()
    lags = min(batch.length, max(1, _PAST_COLUMNS // batch.states))
    padded = torch.nn.functional.pad(one_hot, (0, 0, lags - 1, 0))
    features = [padded[:, start : start + batch.length] for start in range(lags)]
    if lags < batch.length:
        features.append(one_hot.cumsum(1) / torch.arange(1, batch.length + 1)[:, None])
    return standardised(torch.cat(features, -1))


def _law_features(batch: Batch) -> Table:
    """What else a model has in hand if it only predicts: logits, and the law by current token."""
    assert batch.bayes_law is not None
    features = [batch.bayes_law.clamp(min=1e-6).log()]
    if batch.states <= _PAIRED_STATES:
        features += [batch.bayes_law * (batch.tokens == s)[..., None] for s in range(batch.states)]
    return standardised(torch.cat(features, -1))


def _verdict(r2: Estimate, excess: Estimate | None) -> tuple[BeliefVerdict, list[str]]:
    doubts = []
    if r2.covers(READABLE_R2):
        doubts.append(f"Its R² is {r2:.2f}, and under {READABLE_R2} a read-out is called weak.")
    if r2.value < READABLE_R2:
        return "weak", doubts
    if excess is None:
        return "nothing more", doubts
    if excess.covers(MIN_EXCESS):
        doubts.append(f"It explains {excess:.2f} of what the nulls leave; the bar is {MIN_EXCESS}.")
    if excess.value >= MIN_EXCESS:
        return "more", doubts
    return "nothing more", doubts


def _doubt_if_too_few(tokens: int, features: int) -> list[str]:
    wanted = 2 * linear_maps.ROWS_A_FEATURE * features
    if tokens >= wanted:
        return []
    return [
        f"With only {tokens:,} tokens for {features:,} dimensions, R² is too low. "
        f"It takes about {wanted:,}."
    ]
