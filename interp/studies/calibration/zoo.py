"""Small trained models that the probes were not designed for.

There are two sets. The thresholds of `probes.algorithm` were fixed on `tuning`. `judging` has other
seeds, sizes and chains. What each model has really learnt is for `hand_tests` to say.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from interp.sources import MarkovSource, SourceLike, as_source
from interp.support.files import write_atomically
from interp.training import train
from probes import Batch
from probes.core import Law, Source, Strategy, Tokens, draw

SetName: TypeAlias = Literal["tuning", "judging"]
Laws: TypeAlias = Float[np.ndarray, "sequence hidden"]


@dataclass(frozen=True)
class Mess3:
    """The hidden chain of Shai et al. (2024), written as a user would write a source."""

    x: float
    a: float
    states: int = 3

    def _ahead(self, ahead: Laws, token: Int[np.ndarray, " sequence"]) -> Laws:
        """The law of the next hidden state, after one more token."""
        belief = ahead * self._emission[token]
        return belief @ np.where(np.eye(3), 1 - 2 * self.x, self.x) / belief.sum(1, keepdims=True)

    @property
    def _emission(self) -> Float[np.ndarray, "hidden state"]:
        return np.where(np.eye(3), self.a, (1 - self.a) / 2)

    def law(self, tokens: Tokens) -> Law:
        """The Bayes law of each next token."""
        aheads = accumulate(tokens.numpy().T, self._ahead, initial=np.full((len(tokens), 3), 1 / 3))
        return torch.from_numpy(np.stack(list(aheads)[1:], axis=1) @ self._emission)

    def sample(self, count: int, length: int, seed: int) -> Batch:
        ahead = np.full((count, 3), 1 / 3)
        drawn = []
        for uniform in np.random.default_rng(seed).random((length, count, 1)):
            drawn.append((uniform > (ahead @ self._emission).cumsum(1)[:, :2]).sum(1))
            ahead = self._ahead(ahead, drawn[-1])
        tokens = torch.from_numpy(np.stack(drawn, axis=1))
        law = self.law(tokens)
        return Batch(tokens, 3, true_law=law, bayes_law=law)


@dataclass(frozen=True)
class Specimen:
    """A model of the zoo: the `bigram` recipe with `changes`, or a GRU. It may have no steps."""

    name: str
    source: SourceLike
    length: int
    steps: int
    changes: Mapping[str, Any] = field(default_factory=dict)
    is_recurrent: bool = False

    @property
    def hidden_law(self) -> Strategy | None:
        """The Bayes law, if the source has something to infer."""
        if isinstance(self.source, Mess3):
            return self.source.law
        batch = draw(as_source(self.source), 2, self.length, 0)
        if not batch.has_posterior:
            return None
        return batch.strategy_functions.get("pool") or batch.strategy_functions["bayes"]

    def trained(self, folder: Path, seed: int) -> Any:
        """The trained model. It is kept in `folder`, and is not trained twice."""
        if self.is_recurrent:
            return _kept_gru(self, seed, folder / f"{self.name}-{seed}.pt")
        run = train(
            "bigram",
            folder / f"{self.name}-{seed}",
            seed=seed,
            steps=max(self.steps, 1),
            source=self.source,
            overrides={"length": self.length, "checkpoints": 2, **self.changes},
            progress=False,
        )
        return run.model(self.steps)


def chooser(which: SetName) -> Callable[[Any, Any], Any]:
    """A function that takes a tuning value and a judging value, and returns this set's."""
    return lambda tuning, judging: tuning if which == "tuning" else judging


def mixed_lags(kernel: Float[np.ndarray, "state next"], lags: Sequence[int]) -> dict[str, Any]:
    """The source that follows one kernel, at a lag that is drawn for each sequence."""
    parts = [{"kind": "chain", "kernel": kernel.tolist(), "lags": [lag]} for lag in lags]
    return {"kind": "mixture", "parts": parts}


def specimens(which: SetName, seed: int = 1) -> list[tuple[Specimen, int]]:
    """Each model of a set, with its training seed. Each `seed` gives another judging set."""
    zoo = [*basic_specimens(which, seed), *_adaptive_specimens(which)]
    first = chooser(which)(0, 1000 * seed)
    return [(each, first + index) for index, each in enumerate(zoo)]


def basic_specimens(which: SetName, seed: int = 1) -> list[Specimen]:
    """Models of sources that keep to one order, and to one kernel within a sequence."""
    by_set = chooser(which)
    length = by_set(100, 80)
    short = by_set(48, 40)
    width = by_set(16, 24)
    few = by_set(3, 4)
    more = by_set(5, 6)
    plain = {"width": width}
    with_mlp = {"width": width + 8, "mlp": True, "batch": 32}
    absolute = with_mlp | {"positions": "absolute"}
    rotary = with_mlp | {"positions": "rotary"}
    relative = with_mlp | {"positions": "relative-keys-values"}
    one_layer = {"layers": 1}
    tiny_tied = {"layers": 1, "width": by_set(4, 8), "mlp": True, "tied": True, "batch": 16}
    tiny_tied |= {"positions": "absolute", "layer_norm": False, "biases": False}
    slow, fast = by_set((0.2, 0.8), (0.25, 0.7))
    switches = f"mixture:parts=[binary:p={slow},q={slow};binary:p={fast},q={fast}]"
    coins = f"mixture:parts=[binary:p={slow},q={1 - slow};binary:p={fast},q={1 - fast:g}]"
    fixed = f"chain:seed={by_set(0, 7 * seed)},states="
    pool = f"pool:seed={by_set(0, 7 * seed)},states="
    return [
        Specimen("two-states", "dirichlet:states=2", length, 1000, plain),
        Specimen("few-states", f"dirichlet:states={few}", length, 1000, plain),
        Specimen("more-states", f"dirichlet:states={more},alpha=0.5", length, 1200, plain),
        Specimen("four-heads", "dirichlet:states=3", short, 1500, {"width": 2 * width, "heads": 4}),
        Specimen("rotary", f"dirichlet:states={few}", short, 4000, rotary),
        Specimen("rotary-two-states", "dirichlet:states=2", short, 3000, rotary),
        Specimen("absolute", "dirichlet:states=3,alpha=0.5", short - 16, 9000, absolute),
        Specimen("absolute-two-states", "dirichlet:states=2", short - 16, 6000, absolute),
        Specimen("order-2", "dirichlet:order=2", short + 16, 3500, relative),
        Specimen("order-3", "dirichlet:order=3", short + 16, 5000, relative),
        Specimen("one-layer", f"dirichlet:states={few}", length, 600, plain | one_layer),
        Specimen("one-layer-two-states", "dirichlet:states=2", length, 600, plain | one_layer),
        Specimen("independent", f"iid:states={few}", short, 800, absolute | one_layer),
        Specimen("gru-counter", "dirichlet:states=2", short, 900, plain, is_recurrent=True),
        Specimen("skip", f"binary:p={slow},q=0.3", length, 800, tiny_tied),
        Specimen("table", f"{fixed}{more}", short, 500, absolute),
        Specimen("table-order-3", f"{fixed}2,order=3", short, 1500, relative),
        Specimen("half-table-order-5", f"{fixed}2,order=5", short, 300, relative),
        Specimen("half-table-order-8", f"{fixed}2,order=8", length, 1200, relative),
        Specimen("gru-table", f"{fixed}3,order=2", short, 400, plain, is_recurrent=True),
        Specimen("mixture", switches, length, 1000, plain),
        Specimen("mixture-mlp", switches, short, 1500, relative),
        Specimen("coins", coins, short, 800, absolute | one_layer),
        Specimen("pool-of-2", f"{pool}3,size=2", short + 16, 1500, with_mlp),
        Specimen("pool-of-4", f"{pool}4,size=4", short + 16, 1500, with_mlp),
        Specimen("pool-of-64", f"{pool}3,size=64", short + 16, 1500, with_mlp),
        Specimen("gru-pool", f"{pool}3,size=3", short, 600, plain, is_recurrent=True),
        Specimen("hidden", Mess3(*by_set((0.15, 0.6), (0.1, 0.7))), short, 2000, relative),
        Specimen("untrained", f"dirichlet:states={few}", length, 0, plain),
        Specimen("untrained-absolute", f"{fixed}2", short, 0, absolute),
        Specimen("fair-coin", "binary:p=0.4,q=0.6", short, 300, absolute),
        Specimen("mess3", "mess3:x=0.05,a=0.85", 24, 1500, absolute | {"heads": 2}),
        Specimen("rrxor", "rrxor", 16, 4000, absolute | {"heads": 4}),
        Specimen("even", "even", 24, 1500, absolute),
    ]


def _adaptive_specimens(which: SetName) -> list[Specimen]:
    """Models that must forget a kernel which has switched, or find the lag that drives a chain."""
    by_set = chooser(which)
    length = by_set(64, 56)
    short = by_set(48, 40)
    plain = {"width": by_set(16, 24)}
    wide = {"width": by_set(32, 28)}
    with_mlp = {"width": by_set(24, 32), "mlp": True, "batch": 32}
    selective = {"layers": 3, "heads": [1, 3, 1], "width": 24, "batch": 32, "learning_rate": 5e-3}
    switching = f"switching:alpha=0.5,hazard={by_set(0.04, 0.05)},states="
    kernel = by_set(
        [[0.05, 0.9, 0.05], [0.1, 0.1, 0.8], [0.7, 0.1, 0.2]],
        [[0.1, 0.1, 0.8], [0.85, 0.05, 0.1], [0.15, 0.75, 0.1]],
    )
    two = mixed_lags(np.array(kernel), by_set((1, 3), (1, 2)))
    three = mixed_lags(np.array(kernel), (1, 2, 3))
    return [
        Specimen("switching", f"{switching}3", length, 2000, plain),
        Specimen("switching-mlp", f"{switching}2", length, 2000, with_mlp),
        Specimen("gru-switching", f"{switching}2", short, 900, plain, is_recurrent=True),
        Specimen("two-lags", two, short, 1500, selective),
        Specimen("three-lags", three, short, 1500, selective),
        Specimen("gru-lags", two, short, 900, wide, is_recurrent=True),
    ]


class _Recurrent(nn.Module):
    def __init__(self, states: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(states, width)
        self.out = nn.Linear(width, states)
        self.gru = nn.GRU(width, width, batch_first=True)

    def forward(self, tokens: Tokens) -> Float[Tensor, "sequence position state"]:
        return self.out(self.gru(self.embed(tokens))[0])


def _kept_gru(specimen: Specimen, seed: int, path: Path) -> nn.Module:
    source = as_source(specimen.source)
    assert isinstance(source, MarkovSource | Mess3)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = _Recurrent(source.states, specimen.changes["width"])
    if path.exists():
        model.load_state_dict(torch.load(path, weights_only=True))
        return model
    _train_gru(model, source, specimen, seed)
    saved = BytesIO()
    torch.save(model.state_dict(), saved)
    write_atomically(path, saved.getvalue())
    return model


def _train_gru(model: nn.Module, source: Source, specimen: Specimen, seed: int) -> None:
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.02, specimen.steps)
    for step in range(specimen.steps):
        tokens = draw(source, 64, specimen.length + 1, (seed + 1) * 10**6 + step).tokens
        loss = nn.functional.cross_entropy(model(tokens[:, :-1]).transpose(1, 2), tokens[:, 1:])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
