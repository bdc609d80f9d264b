"""The rounding that benchmarks/float16.py uses to stand in for the authors' precision."""

import pytest
import torch

from benchmarks.float16 import Float16Backend
from interp import models
from interp.studies.claims.protocols import markov_gpt
from interp.sweeps.grid import read_jobs
from interp.training.backends import FlatWeights
from interp.training.backends.autograd import AutogradBackend
from interp.training.planning import make_plan

NO_NORM = {"layer_norm": False, "activation": "relu", "init_std": 0.2}


def gradients(open_backend, length, batch, **settings):
    job, *_ = read_jobs(markov_gpt("binary:p=0.2,q=0.3", length, 50, width=32, **settings))
    plan = make_plan(job.recipe, None)
    model = models.build(plan.model_spec, 0)
    backend = open_backend(FlatWeights(model))
    backend.backward(plan.stages[0].source.sample(batch, length + 1, 0).tokens)
    return {name: w.grad.clone() for name, w in model.named_parameters() if w.requires_grad}


@pytest.mark.parametrize("settings", [{"layers": 2}, {"window": 3}, {"window": 101}, NO_NORM])
def test_with_loss_scaling_the_gradient_is_that_of_float32(settings):
    exact = gradients(AutogradBackend, 200, 2, **settings)
    rounded = gradients(lambda weights: Float16Backend(weights, 2**14), 200, 2, **settings)
    for name, gradient in exact.items():
        assert (rounded[name] - gradient).norm() <= 0.02 * gradient.norm(), name


@pytest.mark.slow
def test_without_it_the_queries_of_a_wide_window_lose_their_gradient():
    name = "blocks.0.attn.W_Q"
    exact = gradients(AutogradBackend, 1024, 16, window=101)[name]
    rounded = gradients(lambda weights: Float16Backend(weights, 1), 1024, 16, window=101)[name]
    assert torch.dist(rounded, exact) > 0.5 * exact.norm()
