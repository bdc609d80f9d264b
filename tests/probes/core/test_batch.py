import numpy as np
import pytest
import torch

from probes import Batch, InputError
from probes.core.batch import draw


def test_from_tokens_infers_states_and_labels():
    batch = Batch.from_tokens([[0, 2, 1], [1, 1, 0]])
    assert (batch.states, batch.labels, batch.length, len(batch)) == (3, ("0", "1", "2"), 3, 2)
    assert Batch.from_tokens(np.zeros((2, 3), np.uint8), labels=["a", "b"]).states == 2


@pytest.mark.parametrize(
    ("tokens", "states", "message"),
    [
        ([[0, -1]], 2, "negative"),
        ([[0, 2]], 2, "outside the states"),
        ([[0.5, 1]], 2, "integers"),
        ([[0, 1], [0]], 2, "same length"),
        ([], 2, "shape"),
        ([[0, 0]], None, "at least 2 states"),
    ],
)
def test_bad_tokens_are_refused(tokens, states, message):
    with pytest.raises(InputError, match=message):
        Batch.from_tokens(tokens, states)


def test_a_law_must_fit_the_tokens_and_sum_to_one():
    tokens = torch.tensor([[0, 1, 1]])
    with pytest.raises(InputError, match="shape"):
        Batch(tokens, 2, true_law=torch.full((1, 2, 2), 0.5))
    with pytest.raises(InputError, match="sum to 1"):
        Batch(tokens, 2, bayes_law=torch.ones(1, 3, 2))


def test_slicing_keeps_laws_aligned(batch):
    assert torch.equal(batch[2:5, :7].bayes_law, batch.bayes_law[2:5, :7])


def test_a_source_that_ignores_the_size_is_refused():
    class Stubborn:
        def sample(self, count, length, seed):
            return np.eye(3, dtype=int)

    with pytest.raises(InputError, match="gave 3 of length 3"):
        draw(Stubborn(), 4, 10, 0)
