"""Milliseconds a training step, with sampling, clipping and the optimiser, for each contender."""

from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from statistics import median
from time import perf_counter, process_time, sleep
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from benchmarks import baselines
from interp import models
from interp.training.planning import Plan, make_plan
from interp.training.recipes import read_recipe
from interp.training.trainer import Trainer, training_tokens
from probes.core import Tokens

TARGETS = {"short": 2.5, "long": 2.5, "deep": 2.0, "high-order": 2.5}
"""How many times the matmul-rate limit a step may take."""

_ROUNDS = 5
_SECONDS = 0.4
_SQUARE = 1024

Step = Callable[[], object]


def workload(name: str, overrides: Mapping[str, Any] | None = None) -> Plan:
    """The plan of a TOML file in this folder."""
    return make_plan(read_recipe(Path(__file__).with_name(f"{name}.toml"), overrides), None)


def sampler(plan: Plan) -> Callable[[], Tokens]:
    """A function that gives the plan's next training batch."""
    steps = count()
    return lambda: training_tokens(plan.stages[0], next(steps))


def tuned_step(plan: Plan) -> Step:
    """A function that takes one step with our own trainer."""
    trainer = Trainer(models.build(plan.model_spec), 0)
    trainer.begin(plan.stages[0])
    steps = count()
    return lambda: trainer.step(next(steps), plan.stages[0].training.learning_rate)


def _torch_step(plan: Plan, model: Any, compiled: bool = False) -> Step:
    """The usual loop, given our sampler and torch's fastest optimiser."""
    training = plan.stages[0].training
    optimiser = torch.optim.AdamW(model.parameters(), betas=training.betas, fused=True)
    sample = sampler(plan)

    def loss_on(tokens: Tokens) -> torch.Tensor:
        return F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())

    torch.compiler.reset()
    forward = torch.compile(loss_on, dynamic=False) if compiled else loss_on

    def step() -> float:
        optimiser.zero_grad()
        loss = forward(sample())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), training.clip, foreach=True)
        optimiser.step()
        return loss.item()

    return step


def milliseconds(contenders: Mapping[str, Step]) -> dict[str, float]:
    """The median of several rounds. Contenders take turns, so that drift hits them alike."""
    rounds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(_ROUNDS):
        for name, step in contenders.items():
            # The last contender's threads spin for a while before they sleep.
            sleep(0.2)
            step()
            done = 0
            start = perf_counter()
            while done < 2 or perf_counter() - start < _SECONDS:
                step()
                done += 1
            rounds[name].append(1000 * (perf_counter() - start) / done)
    return {name: median(times) for name, times in rounds.items()}


def _large_products() -> dict[str, Step]:
    square = np.ones((_SQUARE, _SQUARE), np.float32)
    same = torch.from_numpy(square)
    return {"numpy": lambda: square @ square, "torch": lambda: same @ same}


def operations(model_spec: models.ModelSpec, batch: int) -> float:
    """The operations in a step's matrix products: the causal half, once forward and twice back."""
    arch = model_spec.architecture
    products = 3 if arch.relative else 2
    attention = products * (model_spec.length + 1) / 2
    per_token = arch.layers * (4 * arch.width + 2 * arch.d_mlp + attention) + model_spec.states
    return 6 * batch * model_spec.length * arch.width * per_token


def busy_cores(step: Step) -> float:
    """Processor time over elapsed time. The compiled backend's threads sleep while they wait."""
    step()
    sleep(0.2)
    start = perf_counter()
    used = process_time()
    while perf_counter() - start < 2 * _SECONDS:
        step()
    return (process_time() - used) / (perf_counter() - start)


def speed_table() -> pd.DataFrame:
    """Each workload's milliseconds a step, by contender, and their ratios."""
    columns = {}
    for name, target in TARGETS.items():
        plan = workload(name)
        model_spec = cast(models.ModelSpec, plan.model_spec)
        contenders = {
            "stock HookedTransformer": _torch_step(plan, baselines.stock(model_spec)),
            "plain torch, eager": _torch_step(plan, baselines.Plain(model_spec)),
            "plain torch, compiled": _torch_step(plan, baselines.Plain(model_spec), True),
            "tuned path": tuned_step(plan),
        }
        times = milliseconds(contenders | _large_products())
        rate = 2 * _SQUARE**3 / min(times.pop("numpy"), times.pop("torch"))
        times["matmul-rate limit"] = operations(model_spec, plan.stages[0].training.batch) / rate
        stock, eager, compiled, tuned, limit = times.values()
        columns[name] = {f"{contender}, ms": time for contender, time in times.items()} | {
            "tuned / limit": tuned / limit,
            "  its target": target,
            "stock / tuned": stock / tuned,
            "best plain / tuned": min(eager, compiled) / tuned,
            "cores busy": busy_cores(contenders["tuned path"]),
            "cores busy at batch 1": busy_cores(tuned_step(workload(name, {"batch": 1}))),
        }
    return pd.DataFrame(columns)
