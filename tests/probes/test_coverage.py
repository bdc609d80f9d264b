"""A quick form of benchmarks/intervals.py, on a short context."""

import pandas as pd
import pytest

from benchmarks.intervals import measure


@pytest.mark.slow
def test_intervals_cover_the_large_sample_value(bundled):
    model, sample = bundled.model(), bundled.source.sample
    truth = measure(model, sample(8000, 20, 0), 0)
    trials = [measure(model, sample(96, 20, seed), seed) for seed in range(1, 61)]
    covered = pd.DataFrame({n: [t[n].covers(x.value) for t in trials] for n, x in truth.items()})
    for kind in ("KL", "share", "head"):
        assert 0.9 <= covered.filter(like=kind).to_numpy().mean() <= 0.99
