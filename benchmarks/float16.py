"""`python -m benchmarks.float16 8 "window 101"`: claims 4 and 8 in their authors' precision.

Makkuva et al. train under float16 autocast, with no loss scaling. This rounds values and gradients
to float16 where autocast would hold them in it. A CPU's own float16 is ten times slower.
"""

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
from interp.claims.claim import NEW_SEEDS
from interp.claims.reproducing import CLAIMS
from interp.files import write_csv
from interp.sweeps.grid import read_jobs
from interp.training.backends import Backend, FlatWeights
from interp.training.backends.autograd import AutogradBackend, Stream
from interp.training.planning import make_plan
from interp.training.recipes import Recipe
from interp.training.schedules import learning_rate
from interp.training.trainer import Trainer
from probes.core import Tokens, mean_divergence

_QUERIES_AT_ONCE = 64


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
    """For the authors' model alone: one head, layer norm, GELU, and no bias but the output's."""

    def __init__(self, weights: FlatWeights, loss_scale: float) -> None:
        super().__init__(weights)
        self._loss_scale = loss_scale

    def logits(self, tokens: Tokens) -> Stream:
        model, product = self._model, self._product
        x = F.embedding(tokens, model.W_E) + model.W_pos[: tokens.shape[1]]
        for block in model.blocks:
            attn, mlp = block.attn, block.mlp
            maps = torch.cat([attn.W_Q[0], attn.W_K[0], attn.W_V[0]], dim=1)
            z = self._attend(*product(block.ln1(x), maps).chunk(3, dim=-1))
            x = x + product(z, attn.W_O[0])
            x = x + product(F.gelu(product(block.ln2(x), mlp.W_in)), mlp.W_out)
        return self._round(product(model.ln_final(x), model.W_U) + model.b_U)

    def _round(self, x: Float[Tensor, "..."]) -> Float[Tensor, "..."]:
        return _Round.apply(x, self._loss_scale)

    def _product(self, x: Stream, weight: Float[Tensor, "input output"]) -> Stream:
        return self._round(self._round(x) @ self._round(weight))

    def _attend(self, q: Stream, k: Stream, v: Stream) -> Stream:
        """In bands, which skips most of what the mask hides."""
        length, bands = q.shape[1], []
        window = self._model.blueprint.architecture.window or length
        for start in range(0, length, _QUERIES_AT_ONCE):
            end, first = min(start + _QUERIES_AT_ONCE, length), max(start - window + 1, 0)
            lags = torch.arange(start, end)[:, None] - torch.arange(first, end)
            mask = torch.where((lags >= 0) & (lags < window), 0.0, -torch.inf)
            scores = self._round(q[:, start:end] / q.shape[-1] ** 0.5 @ k[:, first:end].mT)
            bands.append((scores + mask).softmax(dim=-1) @ v[:, first:end])
        return torch.cat(bands, dim=1)


@dataclass(frozen=True)
class Float16(Backend):
    loss_scale: float = 1.0

    def open(self, weights: FlatWeights, length: int | None = None) -> Float16Backend:
        return Float16Backend(weights, self.loss_scale)


def train(recipe: Recipe, loss_scale: float) -> dict[str, float]:
    """From the same weights and on the same batches as the claim's own run."""
    plan = make_plan(recipe, None)
    stage = replace(plan.stages[0], backend=Float16("autograd", loss_scale=loss_scale))
    model = models.build(plan.blueprint, plan.seed)
    trainer, idle = Trainer(model, plan.seed), 0
    trainer.begin(stage)
    for step in range(stage.training.steps):
        trainer.step(step, learning_rate(stage.training, step))
        idle += not model.blocks[0].attn.W_Q.grad.any()
    batch = stage.source.sample(16, stage.length, 1)
    with torch.no_grad():
        guess = model(batch.tokens).log_softmax(dim=-1)
    constant = batch.bayes_law.mean(dim=(0, 1)).log().expand_as(guess)
    gap, gain = (
        float(mean_divergence(batch.bayes_law, each, "second-half").mean())
        for each in (guess, constant)
    )
    return {"learnt": 1 - gap / gain, "no_query_gradient": idle / stage.training.steps}


def main(
    claim: Annotated[int, typer.Argument(help="4 or 8.")],
    variants: Annotated[list[str], typer.Argument(help='Such as "1 layer" or "window 101".')],
    loss_scale: Annotated[float, typer.Option(min=1)] = 1,
    seeds: Annotated[int, typer.Option(min=1, max=len(NEW_SEEDS))] = 3,
    out: Path = Path("runs/claims"),
) -> None:
    """Trains on one core. The same command skips the runs that it has finished."""
    torch.set_num_threads(1)
    sweep = CLAIMS[claim].sweeps["runs"] if claim in (4, 8) else {"variants": {}}
    if not set(variants) <= set(sweep["variants"]):
        raise typer.BadParameter("Give claim 4 or 8, and variants as its table names them.")
    path = out / "float16" / f"claim-{claim:02d}.csv"
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    for job in read_jobs({**sweep, "seeds": NEW_SEEDS[:seeds]}):
        place = {**job.keys, "loss_scale": loss_scale, "seed": job.seed}
        if job.keys["variant"] in variants and not any(place.items() <= r.items() for r in rows):
            assert job.recipe is not None
            rows.append(place | train(job.recipe, loss_scale))
            write_csv(path, pd.DataFrame(rows), float_format="%.5g")
    print(pd.DataFrame(rows).round(3).to_string())


if __name__ == "__main__":
    typer.run(main)
