"""What can be read linearly from the residual stream?"""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from probes.core import Batch, Estimate, InputError, Result, Tokens, bootstrap, columns, iid_tokens
from probes.mechanism.patterns import default_lags
from probes.models import Inspectable, Model, inspectable_for

_FEATURE_CELLS = 2**25
_RIDGE = 1e-6

Table = Float[Tensor, "sequence position column"]


@dataclass(frozen=True)
class Readout:
    """Held-out R^2: 1 if the target can be read exactly, about 0 if not at all."""

    stage: str
    target: str
    score: Estimate
    control: Estimate


@dataclass(frozen=True)
class DecodingResult(Result):
    """Index it by stage and target: `result["layer 0", "lag 1"]`, `["layer 1", "bayes"]`."""

    readouts: tuple[Readout, ...]

    def __getitem__(self, index: tuple[str, str]) -> Readout:
        return {(each.stage, each.target): each for each in self.readouts}[index]

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "stage": each.stage,
                "target": each.target,
                **columns(each.score, "score"),
                **columns(each.control, "control"),
            }
            for each in self.readouts
        )


def decoding(
    model: Model, batch: Batch, *, max_lag: int | None = None, seed: int = 0
) -> DecodingResult:
    """Test whether earlier tokens, or the Bayes law, can be read linearly from the residual stream.

    Fits least squares on half of the sequences and scores the rest, after the embedding and after
    each layer. Readable does not mean used.

    Args:
        model: A TransformerLens or transformers model.
        batch: The Bayes law is decoded on it, if it has one that varies. Tokens are decoded from
            i.i.d. sequences of its size, since on a chain one token gives away its neighbours.
        max_lag: The furthest token to decode; by default one past the order, and at least 4.
        seed: Seeds the i.i.d. tokens.

    Returns:
        A `DecodingResult`. `result["layer 0", "lag 1"]` has the held-out R^2 as `score`, and as
        its null `control`: the same fit with each sequence given another's targets.
    """
    model = inspectable_for(model, batch)
    max_lag = default_lags(batch) if max_lag is None else max_lag
    half = batch.length // 2
    if not 0 <= max_lag <= half:
        raise InputError(f"At length {batch.length}, max_lag must be from 0 to {half}.")
    cells = batch.length * model.width * len(model.stages)
    batch = batch[: max(8, _FEATURE_CELLS // cells)]
    batch.halves()
    tokens = iid_tokens(batch.states, len(batch), batch.length, seed)
    one_hot = torch.nn.functional.one_hot(tokens, batch.states).double()
    lagged = {f"lag {lag}": one_hot.roll(lag, 1)[:, half:] for lag in range(max_lag + 1)}
    readouts = list(_readouts(model, tokens, lagged))
    if batch.bayes_law is not None and batch.bayes_law[:, half:].std((0, 1)).max() > 1e-9:
        readouts += _readouts(model, batch.tokens, {"bayes": batch.bayes_law[:, half:]})
    return DecodingResult(tuple(readouts))


def _readouts(model: Inspectable, tokens: Tokens, targets: dict[str, Table]) -> Iterator[Readout]:
    stages, half = model.stages, tokens.shape[1] // 2
    chunks = [chunk.activations for chunk in model.chunks(tokens, list(stages.values()))]
    for stage, name in stages.items():
        features = _standardised(torch.cat([each[name][:, half:] for each in chunks]).cpu())
        for label, target in targets.items():
            # Rolling by two keeps the training and held-out targets apart.
            yield Readout(
                stage, label, _score(features, target), _score(features, target.roll(2, 0))
            )


def _standardised(raw: Table) -> Table:
    """Dimensions can differ hugely in size; those that vary only by rounding are dropped."""
    features = raw.double()
    training = features[0::2].flatten(0, 1)
    centre, spread = training.mean(0), training.std(0)
    # In half precision, 64 roundings would be a good part of the value itself.
    roundings = 64 if raw.element_size() > 2 else 1
    varies = spread > roundings * torch.finfo(raw.dtype).eps * centre.abs()
    return ((features - centre) / spread)[..., varies]


def _score(features: Table, target: Table) -> Estimate:
    target = target - target[0::2].mean((0, 1))
    inputs, outputs = features[0::2].flatten(0, 1), target[0::2].flatten(0, 1)
    gram = inputs.T @ inputs + _RIDGE * len(inputs) * torch.eye(inputs.shape[1])
    errors = features[1::2] @ torch.linalg.solve(gram, inputs.T @ outputs) - target[1::2]
    squares = (each.square().sum((1, 2)).numpy() for each in (errors, target[1::2]))
    return bootstrap(lambda error, total: 1 - error / total, *squares)
