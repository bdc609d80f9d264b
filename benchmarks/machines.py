"""Does `probes.machine` count the hidden states of random chains, and of models trained on them?"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
import typer
from jaxtyping import Float
from scipy.linalg import null_space
from torch import nn

import interp
import probes
from interp.sources import MarkovSource
from probes.core import Batch, Law, counted, mean_divergence
from probes.models import as_predictor
from tests import networks

FAMILIES = ("sticky", "dense", "sparse", "unifilar")
LENGTH = 16
STEPS = 6000


def _matrices(
    rng: np.random.Generator, family: str, hidden: int, tokens: int
) -> Float[np.ndarray, "token hidden hidden"]:
    """The first two families emit from a state, and the others from a move."""
    if family in ("sticky", "dense"):
        transition = rng.dirichlet(np.full(hidden, 0.5), hidden)
        if family == "sticky":
            transition = 0.3 * transition + 0.7 * np.eye(hidden)
        emission = rng.dirichlet(np.full(tokens, 0.5), hidden)
        return np.einsum("ij,js->sij", transition, emission)
    matrices = np.zeros((tokens, hidden, hidden))
    for state in range(hidden):
        if family == "sparse":
            emitted = rng.integers(tokens, size=3)
        else:
            emitted = rng.permutation(tokens)[:3]
        following = rng.integers(hidden, size=len(emitted))
        np.add.at(matrices[:, state], (emitted, following), rng.dirichlet(np.ones(len(emitted))))
    return matrices


def _span(
    matrices: Float[np.ndarray, "token hidden hidden"], vector: Float[np.ndarray, " hidden"]
) -> int:
    """The dimension of what all products of the matrices make of the vector."""
    basis = vector[:, None]
    for _ in vector:
        reached = np.concatenate([basis, *(matrices @ basis)], axis=1)
        directions, sizes, _ = np.linalg.svd(reached, full_matrices=False)
        basis = directions[:, sizes > 1e-9]
    return basis.shape[1]


def random_chain(rng: np.random.Generator, family: str, hidden: int, tokens: int) -> MarkovSource:
    """A chain that reaches all its states, and that needs them all."""
    while True:
        matrices = _matrices(rng, family, hidden, tokens)
        reach = np.linalg.matrix_power(matrices.sum(0) + np.eye(hidden), hidden)
        if not reach.all():
            continue
        long_run = null_space(matrices.sum(0).T - np.eye(hidden), rcond=1e-12)[:, 0]
        if _span(matrices, np.ones(hidden)) == _span(matrices.mT, long_run) == hidden:
            return interp.source("hmm", matrices=matrices)


def chains(seed: int, count: int, most_hidden: int) -> Iterator[tuple[str, Any]]:
    """The families and the numbers of states take turns. The tokens are 2 to 6."""
    for number in range(count):
        rng = np.random.default_rng([seed, most_hidden, number])
        family = FAMILIES[number % len(FAMILIES)]
        hidden = 2 + number % (most_hidden - 1)
        yield family, random_chain(rng, family, hidden, int(rng.integers(2, 7)))


def exact_filter(source: MarkovSource) -> Any:
    return lambda tokens: source.bayes_law(tokens).clamp(min=1e-30).log()


def trained_gru(source: MarkovSource, file: Path) -> nn.Module:
    model = networks.seeded(networks.recurrent, nn.GRU, 32, source.states)
    if not file.exists():
        optimiser = torch.optim.Adam(model.parameters(), 1e-2)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS // 2)
        for step in range(STEPS // 2):
            tokens = torch.from_numpy(source.sample_tokens(64, LENGTH + 1, step))
            loss = nn.functional.cross_entropy(model(tokens[:, :-1]).mT, tokens[:, 1:])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        torch.save(model.state_dict(), file)
    model.load_state_dict(torch.load(file))
    return model


def trained(source: MarkovSource, kind: str, place: Path) -> Any:
    place.parent.mkdir(parents=True, exist_ok=True)
    if kind == "GRU":
        return trained_gru(source, place.with_suffix(".pt"))
    sizes = {"length": LENGTH, "model.width": 32, "training.checkpoints": 8}
    return interp.train(
        "mess3", place, steps=STEPS, source=source, overrides=sizes, progress=False
    ).model()


def _distance(law: Law, model: Any, batch: Batch) -> float:
    """KL(law || model), in nats."""
    log_probs = as_predictor(model, LENGTH).log_probs(batch.tokens)
    return float(mean_divergence(law, log_probs, "all").mean())


def judged(model: Any, source: Any) -> dict[str, Any]:
    started = time.process_time()
    found = probes.machine(model, length=LENGTH)
    seconds = time.process_time() - started
    outcome = "right" if found.states == source.hidden_states else "wrong"
    if not found.certain:
        outcome = f"unsure, {outcome}"
    if found.states is None:
        outcome = "no small machine"
    batch = source.sample(256, LENGTH, 1)
    separations = [each.value for each in probes.separation(model, batch).pairs.values() if each]
    laws = {"source": source}
    if found.source is not None:
        laws["machine"] = interp.source(found.source)
    distances = {
        f"KL from the {name}": _distance(each.bayes_law(batch.tokens), model, batch)
        for name, each in laws.items()
    }
    return {
        "tokens": source.states,
        "hidden": source.hidden_states,
        "found": found.states,
        "outcome": outcome,
        "left": np.nan if found.explained is None else 1 - found.explained.value,
        "least separation": round(min(separations, default=np.nan), 2),
        "seconds": round(seconds, 1),
        **distances,
    }


def main(
    seed: Annotated[int, typer.Option(help="Seeds 0 and 1 set the thresholds.")] = 2,
    filters: int = 56,
    models: int = 24,
    out: Annotated[Path, typer.Option(help="Keeps the trained models.")] = Path("runs/machines"),
) -> None:
    """Print each case, and then how many had each outcome."""
    rows = []
    for family, source in counted("filters", list(chains(seed, filters, 8))):
        rows.append({"model": "filter", "family": family, **judged(exact_filter(source), source)})
    for number, (family, source) in enumerate(counted("models", list(chains(seed, models, 6)))):
        kind = "GRU" if number % 3 == 2 else "transformer"
        model = trained(source, kind, out / f"{seed}-{number}")
        rows.append({"model": kind, "family": family, **judged(model, source)})
    table = pd.DataFrame(rows)
    print(table.to_string())
    print(pd.crosstab(table["model"], table["outcome"]).to_string())


if __name__ == "__main__":
    typer.run(main)
