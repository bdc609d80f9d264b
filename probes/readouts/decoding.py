"""What can be read linearly from a model's hidden states?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import index
from typing import Any

import pandas as pd
import torch

from probes import core
from probes.core import Batch, Estimate, InputError, Result, Tokens
from probes.heads.match_gains import default_lags
from probes.models import HiddenStates, Model, hidden_states_for
from probes.readouts import linear_maps
from probes.readouts.affine_maps import AffineMap
from probes.readouts.held_counts import CountsResult, held_counts
from probes.readouts.linear_maps import Table, r_squared, squared_errors, standardised


@dataclass(frozen=True)
class Readout:
    """The held-out R^2 of one target at one stage: 1 if it is read exactly, about 0 if not.

    Attributes:
        control: The same fit, with each sequence given another's targets.
        shuffled: The same fit, from the model with its weights shuffled. None if no weight shapes
            the site, or if it then overflows.
        map: From the site's raw activations to the target. The counts have one for each context
            instead, in `counts.sites[stage].maps`.
    """

    stage: str
    target: str
    score: Estimate
    control: Estimate
    shuffled: Estimate | None
    map: AffineMap | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class DecodingResult(Result):
    """Every read-out, by stage and target: `result["layer 0", "lag 1"]`, `["gru", "bayes"]`.

    Attributes:
        counts: The verdict on the counts, if they were asked for.
        left_out: For each site that failed a check, the reason.
    """

    readouts: tuple[Readout, ...]
    counts: CountsResult | None = None
    left_out: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def sites(self) -> tuple[str, ...]:
        """The stages, in order."""
        return tuple(dict.fromkeys(each.stage for each in self.readouts))

    def __getitem__(self, key: tuple[str, str]) -> Readout:
        if key[0] in self.left_out:
            raise KeyError(f"{key[0]} is left out. {self.left_out[key[0]]}")
        return {(each.stage, each.target): each for each in self.readouts}[key]

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "stage": each.stage,
                "target": each.target,
                **core.columns(each.score, "score"),
                **core.columns(each.control, "control"),
                **core.columns(each.shuffled, "shuffled"),
            }
            for each in self.readouts
        )


@core.probe
def decoding(
    model: Model,
    batch: Batch,
    *,
    max_lag: int | None = None,
    seed: int = 0,
    targets: Mapping[str, Any] | None = None,
    counts: bool | int | Sequence[int] = False,
) -> DecodingResult:
    """Test whether earlier tokens, the Bayes law, counts or your targets are linear in each site.

    Fits least squares on half of the sequences and scores the rest, at the second half of the
    positions. A transformer is read after the embedding and after each layer. `probes.steering`
    tests whether what can be read is used.

    Args:
        model: Any `nn.Module` with hidden states. `Adapter(model, sites=...)` chooses them.
        batch: The Bayes law is decoded on it, if it has one that varies. Tokens are decoded from
            i.i.d. sequences of its size, since on a chain one token gives away its neighbours.
        max_lag: The furthest token to decode; by default one past the order, and at least 4.
        seed: Seeds the i.i.d. tokens, and the shuffling of the weights.
        targets: To decode these on the batch instead. By name, [sequence, position] numbers, with
            one more axis for several at a position; or a function from tokens to them.
        counts: To decode instead a counter's table, without the current context's row. Give its
            order or its lags, or True for the batch's order. About 1,000 sequences are enough.

    Returns:
        A `DecodingResult`. `result["layer 0", "lag 1"]` has the held-out R^2 as `score`, the
        fitted `map`, and two nulls: `shuffled`, from the model with its weights shuffled, and
        `control`, with each sequence given another's targets. With `counts`, the target is
        "counts", the control is all its nulls, and `.counts` has a verdict. `interp.plot` draws it.
    """
    hidden = hidden_states_for(model, batch)
    core.check_can_halve(batch)
    left_out = hidden.sites.left_out
    if counts is not False:
        if targets is not None or max_lag is not None:
            raise InputError("counts cannot go with targets or max_lag. Decode them in two calls.")
        found = held_counts(hidden, batch, counted_lags(counts, batch), seed)
        by_site = (
            Readout(each.site, "counts", each.r2, each.together, each.shuffled)
            for each in found.sites.values()
        )
        return DecodingResult(tuple(by_site), found, left_out)
    half = batch.length // 2
    cells = batch.length * sum(hidden.sites.widths.values())
    count = max(8, linear_maps.FEATURE_CELLS // cells)
    if targets is not None:
        own = _own_targets(targets, batch, count)
        asked = _readouts(hidden, batch.tokens[:count], own, seed)
        return DecodingResult(tuple(asked), None, left_out)
    if max_lag is None:
        max_lag = default_lags(batch)
    if not 0 <= max_lag <= half:
        raise InputError(f"At length {batch.length}, max_lag must be from 0 to {half}.")
    batch = batch[:count]
    tokens = core.iid_tokens(batch.states, len(batch), batch.length, seed)
    one_hot = torch.nn.functional.one_hot(tokens, batch.states).double()
    lagged = {f"lag {lag}": one_hot.roll(lag, 1)[:, half:] for lag in range(max_lag + 1)}
    readouts = list(_readouts(hidden, tokens, lagged, seed))
    if batch.bayes_law is not None and batch.bayes_law[:, half:].std((0, 1)).max() > 1e-9:
        readouts += _readouts(hidden, batch.tokens, {"bayes": batch.bayes_law[:, half:]}, seed)
    return DecodingResult(tuple(readouts), None, left_out)


def counted_lags(counts: Any, batch: Batch) -> tuple[int, ...]:
    """The lags that the argument `counts` stands for."""
    if counts is True:
        counts = batch.order or 1
    try:
        lags = {*map(index, counts if isinstance(counts, Sequence) else range(1, counts + 1))}
    except TypeError:
        lags = set()
    if not lags or min(lags) < 1:
        raise InputError(
            f"counts must be True, an order of at least 1, or lags such as (1, 3), not {counts!r}."
        )
    return tuple(sorted(lags))


def _own_targets(targets: Mapping[str, Any], batch: Batch, count: int) -> dict[str, Table]:
    if not (isinstance(targets, Mapping) and targets):
        raise InputError('Give targets by name, as in targets={"parity": values}.')
    tables = {}
    for name, values in targets.items():
        what = f"The target {name!r}"
        table = linear_maps.as_targets(what, values, batch.tokens)
        tables[name] = table[:count, batch.length // 2 :]
        if not linear_maps.varies(tables[name]):
            raise InputError(f"{what} is constant in the second half, so it has no R^2.")
    return tables


def _readouts(
    hidden: HiddenStates, tokens: Tokens, targets: dict[str, Table], seed: int
) -> Iterator[Readout]:
    second_half = slice(tokens.shape[1] // 2, None)
    own = hidden.read(tokens, hidden.sites.names, second_half)
    disturbed = hidden.read_shuffled(tokens, hidden.sites.names, seed, second_half)
    controlled = linear_maps.changed(disturbed, own, list(disturbed))
    for stage, values in own.items():
        features = linear_maps.features_of(stage, values)
        null = standardised(disturbed[stage]) if stage in controlled else None
        for label, target in targets.items():
            decoded, fitted = linear_maps.predict_with_map(features, target)
            yield Readout(
                stage=stage,
                target=label,
                score=r_squared(squared_errors(decoded, target), target),
                # Rolling by two keeps the training and held-out targets apart.
                control=_score(features.values, target.roll(2, 0)),
                shuffled=None if null is None else _score(null, target),
                map=fitted,
            )


def _score(features: Table, target: Table) -> Estimate:
    return r_squared(squared_errors(linear_maps.predict(features, target), target), target)
