"""How often does the 95% interval of a KL cover its mean, by the number of sequences?"""

from typing import Annotated

import numpy as np
import pandas as pd
import typer
from jaxtyping import Float

import interp
from probes.behaviour import distances
from probes.core import bootstrap_each, counted, means
from probes.models import predictor_for

SIZES = (8, 16, 32, 64, 128, 256)
CASES = (
    # A bundled run, how far through its checkpoints, and another source to probe it on.
    ("bigram", 1.0, None),
    ("bigram", 0.4, None),
    ("mess3", 1.0, None),
    ("bigram", 0.7, None),
    ("bigram", 1.0, "pool:states=3,size=8"),
    ("bigram", 1.0, "dirichlet:states=3,order=2"),
    ("mess3", 0.5, None),
    ("skip", 1.0, None),
    ("trapped", 1.0, None),
    ("order-4", 1.0, None),
    # These played no part in choosing the method.
    ("climb-8", 1.0, None),
    ("order-4", 0.6, None),
    ("skip", 0.6, None),
    ("trapped", 0.5, None),
    ("bigram", 0.85, "mess3"),
    ("bigram", 0.85, "dirichlet:states=3,alpha=0.1"),
    ("mess3", 1.0, "dirichlet:states=3"),
)
_CHUNK = 500


def divergences(
    name: str, share: float, spec: str | None, count: int
) -> dict[str, Float[np.ndarray, " sequence"]]:
    """Each sequence's KL from each strategy, for one case."""
    run = interp.load(f"bundled:{name}")
    step = run.steps[int(share * (len(run.steps) - 1))]
    model = run.model(step)
    source = interp.source(spec) if spec else run.source
    chunks = []
    for seed in range(count // _CHUNK):
        batch = source.sample(_CHUNK, run.length, seed)
        chunks.append(distances(batch, predictor_for(model, batch).log_probs(batch.tokens)))
    case = f"{name} at {step} on {spec or 'its source'}"
    return {f"{case}: {key}": np.concatenate([each[key] for each in chunks]) for key in chunks[0]}


def coverage(values: Float[np.ndarray, " sequence"], size: int, trials: int) -> dict[str, float]:
    """Batches are drawn from `values`, so the mean of those is the truth."""
    samples = np.random.default_rng(size).choice(values, (size, trials))
    found, plain = means(samples), bootstrap_each(lambda each: each, samples)
    widths = [np.median([each.high - each.low for each in kind]) for kind in (found, plain)]
    return {
        "covered": float(np.mean([each.covers(values.mean()) for each in found])),
        "by percentiles": float(np.mean([each.covers(values.mean()) for each in plain])),
        "width over theirs": widths[0] / widths[1],
    }


def main(
    trials: int = 2000,
    reference: Annotated[int, typer.Option(help="Sequences for each case.")] = 4000,
) -> None:
    """Print each KL's coverage, and then the least and the median at each size."""
    rows = [
        {"kl": name, "sequences": size, **coverage(values, size, trials)}
        for run, share, spec in counted("cases", CASES)
        for name, values in divergences(run, share, spec, reference).items()
        for size in SIZES
    ]
    table = pd.DataFrame(rows).set_index(["kl", "sequences"])
    print(table["covered"].unstack().round(3).to_string())
    print(table.groupby("sequences").agg(["min", "median"]).round(3).to_string())


if __name__ == "__main__":
    typer.run(main)
