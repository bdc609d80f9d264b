"""`python -m benchmarks.recipes climb-4 --seeds 10`: how often a recipe learns its source."""

from dataclasses import asdict
from pathlib import Path
from time import process_time
from typing import Annotated

import pandas as pd
import torch
import typer

import interp
from interp.studies.claims.claim import NEW_SEEDS
from interp.studies.claims.in_context import judge_run
from interp.support.files import csv_text, write_atomically
from interp.sweeps.grid import read_jobs


def main(
    recipes: list[str],
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    first: Annotated[int, typer.Option(min=0, help="The first seed.")] = NEW_SEEDS[0],
    out: Annotated[Path, typer.Option(help="Shared with interp reproduce.")] = Path("runs/claims"),
) -> None:
    """Train and judge recipes on one core. The same command resumes; a whole run is timed."""
    torch.set_num_threads(1)
    for recipe in recipes:
        path = out / "recipes" / f"{recipe}.csv"
        rows = pd.read_csv(path).to_dict("records") if path.exists() else []
        for job in read_jobs({"recipe": recipe, "seeds": list(range(first, first + seeds))}):
            if job.name in (row["run"] for row in rows):
                continue
            folder = out / "runs" / job.name
            is_new = not folder.exists()
            start = process_time()
            run = interp.train(recipe, folder, seed=job.seed, progress=False)
            seconds = round(process_time() - start) if is_new else None
            found = judge_run(run)
            known = {"run": job.name, "seed": job.seed, "seconds": seconds}
            rows.append(known | asdict(found) | {"success": found.success})
            write_atomically(path, csv_text(pd.DataFrame(rows), "%.4g").encode())
        print(f"\n{recipe}\n{pd.DataFrame(rows).round(4).to_string()}", flush=True)


if __name__ == "__main__":
    typer.run(main)
