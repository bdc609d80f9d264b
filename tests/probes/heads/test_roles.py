import numpy as np
import pytest

from probes.core import Estimate
from probes.heads import HeadPattern, Role, role_of
from probes.heads.lag_profiles import lag_profile


def head_with(matches=(), reads=range(64), measurable=True):
    attention = np.isin(np.arange(64), reads) / len(reads)
    profile = lag_profile(np.tile(attention, (8, 1)), null=1 / 64)
    values = [float(lag in matches) for lag in range(1, 5)]
    gains = tuple(Estimate(value, value, value) if measurable else None for value in values)
    return HeadPattern(0, 0, gains, profile, notes=())


@pytest.mark.parametrize(
    ("head", "carries", "role", "name"),
    [
        (head_with(matches=[1], reads=[1]), 2, Role("induction", (1,), 1), "order-1 induction"),
        (head_with(matches=[1, 2, 4]), None, Role("induction", (1, 2), 2), "order-2 induction"),
        (head_with(matches=[2]), 2, Role("match", (2,)), "match at lag 2"),
        (head_with(matches=[2, 3]), None, Role("match", (2, 3)), "match at lag 2, 3"),
        (head_with(reads=[1]), 1, Role("carrier", order=1), "carries order-1 counts"),
        (head_with(reads=[0, 1, 3, 4]), None, Role("skips", (2,)), "skips lag 2"),
        (head_with(reads=[1, 3, 4]), None, Role("reads", (1, 3, 4)), "lags 1, 3 and 4"),
        (head_with(reads=[1, 3]), None, Role("reads", (1, 3)), "lags 1 and 3"),
        (head_with(reads=[1], measurable=False), None, Role("reads", (1,)), "lag-1"),
        (head_with(), None, Role("diffuse"), "diffuse"),
        (head_with(measurable=False), None, Role("unmeasured"), "not measurable"),
    ],
)
def test_each_role_and_its_name(head, carries, role, name):
    assert role_of(head, carries) == role
    assert str(role) == name
