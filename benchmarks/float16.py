"""`python -m benchmarks.float16 8 "window 101"`: a claim's runs in its authors' precision.

Makkuva et al. train under float16 autocast, with no loss scaling. This rounds values and gradients
to float16 where autocast would hold them in it. A CPU's own float16 is ten times slower.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import torch
import torch.nn.functional as F
import typer
from jaxtyping import Float
from torch import Tensor

from interp import models
from interp.studies.claims.claim import NEW_SEEDS
from interp.studies.claims.reproducing import CLAIMS
from interp.support.files import csv_text, write_atomically
from interp.sweeps.grid import read_jobs
from interp.training.backends import Backend, FlatWeights
from interp.training.backends.autograd import AutogradBackend, Stream
from interp.training.planning import make_plan
from interp.training.recipes import Recipe
from interp.training.schedules import learning_rate
from interp.training.trainer import Trainer
from probes.core import Batch, Tokens, mean_divergence

_QUERIES_AT_ONCE = 64
_CLAIMS = (4, 6, 7, 8)
_MEASUREMENTS = 5


class _Round(torch.autograd.Function):
    """Scaling a gradient up, rounding it and scaling it down is what loss scaling does."""

    @staticmethod
    def forward(context: Any, x: Float[Tensor, "..."], loss_scale: float) -> Float[Tensor, "..."]:
        context.loss_scale = loss_scale
        return x.half().float()

    @staticmethod
    def backward(context: Any, gradient: Float[Tensor, "..."]) -> tuple[Float[Tensor, "..."], None]:
        return (gradient * context.loss_scale).half().float().div_(context.loss_scale), None


class Float16Backend(AutogradBackend):
    """Float16 rounding, for the authors' model alone: one head, and no bias but the output's."""

    def __init__(self, weights: FlatWeights, loss_scale: float) -> None:
        super().__init__(weights)
        self._loss_scale = loss_scale

    def logits(self, tokens: Tokens) -> Stream:
        model = self._model
        x = F.embedding(tokens, model.W_E) + model.W_pos[: tokens.shape[1]]
        for block in model.blocks:
            maps = torch.cat([block.attn.W_Q[0], block.attn.W_K[0], block.attn.W_V[0]], dim=1)
            z = self._attend(*self._product(block.ln1(x), maps).chunk(3, dim=-1))
            x = x + self._product(z, block.attn.W_O[0])
            hidden = block.mlp.act_fn(self._product(block.ln2(x), block.mlp.W_in))
            x = x + self._product(hidden, block.mlp.W_out)
        if model.cfg.normalization_type:
            x = model.ln_final(x)
        return self._round(self._product(x, model.W_U) + model.b_U)

    def _round(self, x: Float[Tensor, "..."]) -> Float[Tensor, "..."]:
        return _Round.apply(x, self._loss_scale)

    def _product(self, x: Stream, weight: Float[Tensor, "input output"]) -> Stream:
        return self._round(self._round(x) @ self._round(weight))

    def _attend(self, q: Stream, k: Stream, v: Stream) -> Stream:
        """A window is taken in bands. Without one, scores stay in float32: thrice as fast."""
        window = self._model.model_spec.architecture.window
        if not window:
            q, k, v = (each[:, None] for each in (q, k, v))
            return F.scaled_dot_product_attention(q, k, v, is_causal=True)[:, 0]
        bands = []
        for start in range(0, q.shape[1], _QUERIES_AT_ONCE):
            end = min(start + _QUERIES_AT_ONCE, q.shape[1])
            first = max(start - window + 1, 0)
            lags = torch.arange(start, end)[:, None] - torch.arange(first, end)
            mask = torch.where((lags >= 0) & (lags < window), 0.0, -torch.inf)
            scores = self._round(q[:, start:end] / q.shape[-1] ** 0.5 @ k[:, first:end].mT)
            bands.append((scores + mask).softmax(dim=-1) @ v[:, first:end])
        return torch.cat(bands, dim=1)


@dataclass(frozen=True)
class Float16(Backend):
    """The choice of `Float16Backend`, for a stage's plan."""

    loss_scale: float = 1.0

    def open(
        self, weights: FlatWeights, length: int | None = None, batch: int | None = None
    ) -> Float16Backend:
        return Float16Backend(weights, self.loss_scale)


def fraction_learnt(model: Any, batch: Batch) -> float:
    """The model's share of the gain that Bayes has over a constant."""
    assert batch.bayes_law is not None
    with torch.no_grad():
        guess = model(batch.tokens).log_softmax(dim=-1)
    constant = batch.bayes_law.mean(dim=(0, 1)).log().expand_as(guess)
    gap = float(mean_divergence(batch.bayes_law, guess, "second-half").mean())
    gain = float(mean_divergence(batch.bayes_law, constant, "second-half").mean())
    return 1 - gap / gain


def train(recipe: Recipe, loss_scale: float, steps: int | None) -> Iterator[dict[str, float]]:
    """Train from the weights and on the batches of the claim's own run, and yield a few rows."""
    plan = make_plan(recipe, None)
    stage = replace(plan.stages[0], backend=Float16("autograd", loss_scale=loss_scale))
    model = models.build(plan.model_spec, plan.seed)
    trainer = Trainer(model, plan.seed)
    trainer.begin(stage)
    steps = min(steps or stage.training.steps, stage.training.steps)
    batch = stage.source.sample(16, stage.length, 1)
    idle = 0
    for done in range(1, steps + 1):
        trainer.step(done - 1, learning_rate(stage.training, done - 1))
        if not model.blocks[0].attn.W_Q.grad.any():
            idle += 1
        if done == steps or done % (steps // _MEASUREMENTS) == 0:
            learnt = fraction_learnt(model, batch)
            yield {"step": done, "learnt": learnt, "steps_with_no_query_gradient": idle}


def main(
    claim: Annotated[int, typer.Argument(help="4, 6, 7 or 8.")],
    variants: Annotated[list[str], typer.Argument(help='Such as "1 layer" or "window 101".')],
    loss_scale: Annotated[float, typer.Option(min=1)] = 1,
    seeds: Annotated[int, typer.Option(min=1, max=len(NEW_SEEDS))] = 3,
    steps: Annotated[int | None, typer.Option(min=_MEASUREMENTS, help="Stop early.")] = None,
    out: Path = Path("runs/claims"),
) -> None:
    """Repeat a claim's runs in float16, on one core. The same command skips finished runs."""
    torch.set_num_threads(1)
    if claim not in _CLAIMS or not set(variants) <= set(CLAIMS[claim].sweeps["runs"]["variants"]):
        raise typer.BadParameter("Give claim 4, 6, 7 or 8, and variants as its table names them.")
    sweep = CLAIMS[claim].sweeps["runs"]
    path = out / f"claim-{claim:02d}" / "float16.csv"
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    for job in read_jobs({**sweep, "seeds": sweep["seeds"][:seeds]}):
        assert job.recipe is not None
        place = {**job.keys, "loss_scale": loss_scale, "seed": job.seed}
        end = place | {"step": min(steps or job.recipe.training.steps, job.recipe.training.steps)}
        is_done = any(end.items() <= row.items() for row in rows)
        if job.keys["variant"] in variants and not is_done:
            rows = [row for row in rows if not place.items() <= row.items()]
            rows += [place | row for row in train(job.recipe, loss_scale, steps)]
            write_atomically(path, csv_text(pd.DataFrame(rows), "%.5g").encode())
    print(pd.DataFrame(rows).round(3).to_string())


if __name__ == "__main__":
    typer.run(main)
