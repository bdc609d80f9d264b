import numpy as np
import pytest

from probes import InputError, bootstrap
from probes.core import FEWEST_BY_DEFAULT, mean, means


@pytest.mark.parametrize("count", [3, 5, 8, 128])
def test_the_interval_of_a_ratio_covers_the_truth_about_95_times_in_100(count):
    rng = np.random.default_rng(0)
    samples = rng.normal([[2.0], [4.0]], 0.5, size=(400, 2, count))
    covered = np.mean([bootstrap(np.divide, *sample).covers(0.5) for sample in samples])
    assert 0.91 <= covered <= 0.99


@pytest.mark.parametrize("count", [FEWEST_BY_DEFAULT, 32, 128])
def test_the_interval_of_a_skewed_positive_mean_covers_93_times_in_100(count):
    # About as skewed as a trained model's KL from its nearest strategy.
    samples = np.random.default_rng(0).lognormal(0, 0.85, size=(count, 2000))
    covered = np.mean([each.covers(np.exp(0.85**2 / 2)) for each in means(samples)])
    assert 0.93 <= covered <= 0.98


def test_the_allowance_for_skew_fades_in_a_large_batch():
    sample = np.random.default_rng(0).exponential(size=1024)
    found, plain = mean(sample), bootstrap(lambda each: each, sample)
    assert 1 < (found.high - found.low) / (plain.high - plain.low) < 1.1


@pytest.mark.parametrize("sample", [np.zeros(16), np.linspace(-1, 3, 16)])
def test_zeros_and_signed_values_get_no_allowance_for_skew(sample):
    assert mean(sample).high == pytest.approx(bootstrap(lambda each: each, sample).high)


def test_a_table_of_shares_gets_an_interval_for_each_cell_within_0_and_1():
    shares = np.random.default_rng(0).beta(0.1, 0.2, size=(8, 3, 4))
    found = means(shares)
    assert [each.value for each in found] == pytest.approx(shares.mean(0).ravel())
    assert all(0 <= each.low < each.high <= 1 for each in found)


def test_one_sequence_gives_no_interval():
    with pytest.raises(InputError, match="at least 2 sequences"):
        bootstrap(lambda mean: mean, np.ones(1))
