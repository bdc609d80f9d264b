"""What steering says of models whose answer is known, and of trained ones."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import typer
from torch import nn

import interp
import probes
from probes.core import mean_divergence
from tests import networks

CHAINS = 40
SEEDS = 3
SEQUENCES = 1024
LENGTH = 16

KNOWN: dict[str, Callable[[Any], nn.Module]] = {
    "exact filter": networks.Filter,
    "the same, in logarithms": partial(networks.Filter, as_logs=True),
    "median of three filters": partial(networks.Filter, copies=3),
    "side channel, bigram route": partial(networks.SideChannel, route="bigram"),
    "side channel, exact route unseen": partial(networks.SideChannel, route="hidden"),
    "side channel, exact law at another site": partial(networks.SideChannel, route="site"),
    "side channel, exact law at the same site": partial(networks.SideChannel, route="same site"),
    "side channel, last 4 tokens in the same state": networks.BeliefBesideWindow,
    "untrained GRU": lambda source: networks.recurrent(nn.GRU, 32, source.states),
}


def random_chain(seed: int) -> Any:
    """Half of the time it stays where it is or, for an even seed, goes round a cycle."""
    rng = np.random.default_rng(seed)
    hidden = int(rng.integers(2, 7))
    states = rng.integers(2, 6)
    regular = np.roll(np.eye(hidden), 1 - seed % 2, 0)
    transition = (regular + rng.dirichlet(np.full(hidden, 0.5), hidden)) / 2
    emission = rng.dirichlet(np.full(states, 0.5), hidden)
    return interp.source("hmm", transition=transition, emission=emission)


def recurrent(kind: type[nn.RNNBase], spec: str, seed: int) -> nn.Module:
    data = interp.source(spec).sample(20_000, LENGTH, 0)
    assert data.bayes_law is not None
    torch.manual_seed(seed)
    model = networks.recurrent(kind, 32, data.states)
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for rows in torch.randint(len(data), (1200, 64)):
        loss = -(data.bayes_law[rows] * model(data.tokens[rows]).log_softmax(-1)).sum(-1).mean()
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
    return model


def transformer(spec: str, seed: int) -> nn.Module:
    sizes = {"model.layers": 3, "model.heads": 4, "model.width": 32}
    with TemporaryDirectory() as folder:
        run = interp.train(
            "mess3", folder, seed=seed, steps=4000, overrides=sizes, source=spec, progress=False
        )
        return run.model()


TRAINED: dict[str, Callable[[str, int], nn.Module]] = {
    "GRU": partial(recurrent, nn.GRU),
    "LSTM": partial(recurrent, nn.LSTM),
    "transformer": transformer,
}


def span(values: Iterable[Any], places: int = 2) -> str:
    known = [float(each) for each in values if each is not None]
    return f"{min(known):z.{places}f} to {max(known):z.{places}f}" if known else "none"


def summary(results: Sequence[Any]) -> str:
    """The verdicts, and the shares for an edit to all the sites at once."""
    names = ("moved", "control", "carried", "carried_control", "same_law")
    shares = (f"{name} {span(getattr(r.sites[-1], name) for r in results)}" for name in names)
    return "; ".join([str(dict(Counter(each.verdict for each in results))), *shares])


def known(first_seed: int) -> None:
    seeds = range(first_seed, first_seed + CHAINS)
    for name, make in KNOWN.items():
        results = []
        for seed in seeds:
            source = random_chain(seed)
            model = networks.seeded(make, source, seed=seed)
            results.append(probes.steering(model, source.sample(SEQUENCES, LENGTH, 1)))
        print(f"{name}: {summary(results)}", flush=True)


def trained(first_seed: int) -> None:
    for (name, train), spec in product(TRAINED.items(), ("mess3", "rrxor")):
        batch = interp.source(spec).sample(SEQUENCES, LENGTH, 1)
        assert batch.bayes_law is not None
        models = [train(spec, seed) for seed in range(first_seed, first_seed + SEEDS)]
        predictions = (probes.Adapter(model).log_probs(batch.tokens) for model in models)
        gaps = [mean_divergence(batch.bayes_law, each).mean() for each in predictions]
        results = [probes.steering(model, batch) for model in models]
        print(f"{name}, {spec}: Bayes gap {span(gaps, 4)}; {summary(results)}", flush=True)


def main(first_seed: int = 100) -> None:
    known(first_seed)
    trained(first_seed)


if __name__ == "__main__":
    typer.run(main)
