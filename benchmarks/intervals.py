"""How often do the 95% intervals cover the large-sample value? Run on the bundled model."""

from typing import Annotated

import pandas as pd
import typer

import interp
import probes
from probes import Batch, Estimate
from probes.core import counted
from probes.models import Model


def measure(model: Model, batch: Batch, seed: int) -> dict[str, Estimate]:
    """Each estimate whose coverage is counted, by name."""
    strategy = probes.strategy(model, batch)
    reliance = probes.reliance(model, batch)
    found: dict[str, Estimate | None] = {f"KL from {name}": kl for name, kl in strategy.kl.items()}
    found["gain over a constant"] = reliance.gain
    for layer in reliance.layers:
        found[f"layer {layer.layer} attention share"] = layer.attention_share
        found[f"layer {layer.layer} skip share"] = layer.skip_share
    for head in probes.induction(model, batch[:2], max_order=2, sequences=len(batch), seed=seed):
        found |= {f"head {head.name} gain {j}": gain for j, gain in enumerate(head.gains, start=1)}
    return {name: each for name, each in found.items() if each is not None}


def main(
    trials: int = 400,
    sequences: int = 128,
    reference: Annotated[int, typer.Option(help="Sequences for the large-sample value.")] = 30_000,
) -> None:
    """Print how often each interval covers its large-sample value."""
    run = interp.load()
    model = run.model()
    truth = measure(model, run.source.sample(reference, run.length, seed=0), seed=0)
    covered = []
    for seed in counted("trials", range(1, trials + 1)):
        found = measure(model, run.source.sample(sequences, run.length, seed), seed)
        # A small batch may not show a gain, and then there are no shares of it.
        covered.append({name: each.covers(truth[name].value) for name, each in found.items()})
    values = {name: each.value for name, each in truth.items()}
    hits = pd.DataFrame(covered, dtype=float)
    print(pd.DataFrame({"value": values, "covered": hits.mean(), "of": hits.count()}).round(4))


if __name__ == "__main__":
    typer.run(main)
