"""Batches that are drawn in advance are those that each step would have drawn."""

import pytest
import torch

from interp import models
from interp.training.planning import make_plan
from interp.training.recipes import read_recipe
from interp.training.trainer import Trainer, step_seeds, training_tokens
from probes.core.threads import torch_threads
from tests.known import TINY


@pytest.mark.parametrize("threads", [1, 2])
def test_each_step_gets_its_own_batch_in_any_order(threads, monkeypatch):
    plan = make_plan(read_recipe(TINY, {"steps": 80}), None)
    (stage,) = plan.stages
    trainer = Trainer(models.build(plan.model_spec), 7)
    with torch_threads(threads):
        trainer.begin(stage)
    backward, seen = trainer._backend.backward, []

    def recording(tokens, dropout_seed):
        seen.append((tokens, dropout_seed))
        return backward(tokens, dropout_seed)

    monkeypatch.setattr(trainer._backend, "backward", recording)
    steps = [*range(81), 5, 5, 37, 4, 69]
    for step in steps:
        trainer.loss(step)
    for step, (tokens, dropout_seed) in zip(steps, seen, strict=True):
        for_batch, for_dropout = step_seeds(7, step)
        assert torch.equal(tokens, training_tokens(stage, for_batch))
        assert dropout_seed == for_dropout
