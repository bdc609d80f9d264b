import numpy as np
import pytest

from probes import InputError, bootstrap


@pytest.mark.parametrize("count", [3, 5, 8, 128])
def test_the_interval_of_a_ratio_covers_the_truth_about_95_times_in_100(count):
    rng = np.random.default_rng(0)
    samples = rng.normal([[2.0], [4.0]], 0.5, size=(400, 2, count))
    covered = np.mean([bootstrap(np.divide, *sample).covers(0.5) for sample in samples])
    assert 0.91 <= covered <= 0.99


def test_one_sequence_gives_no_interval():
    with pytest.raises(InputError, match="at least 2 sequences"):
        bootstrap(lambda mean: mean, np.ones(1))
