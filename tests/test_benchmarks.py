"""The baseline that is said to do the same work does."""

import pytest
import torch

from benchmarks.baselines import RelativeAttention


@pytest.mark.parametrize("values", [False, True])
def test_plain_relative_attention_is_the_sum_over_each_key_and_its_lag(values):
    torch.manual_seed(0)
    length, width = 7, 4
    attention = RelativeAttention(length, width, values).requires_grad_(False)
    for table in attention.parameters():
        table.normal_()
    q, k, v = torch.randn(3, 2, length, width)
    found = attention(q, k, v)
    for n in range(length):
        keys = k[:, : n + 1] + attention.keys[-n - 1 :]
        moved = v[:, : n + 1] + (attention.values[-n - 1 :] if values else 0)
        pattern = (q[:, n, None] @ keys.mT / width**0.5).softmax(-1)
        torch.testing.assert_close(found[:, n], (pattern @ moved)[:, 0])
