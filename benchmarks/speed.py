"""Milliseconds a training step, with sampling, clipping and the optimiser, for each contender."""

from collections.abc import Callable, Mapping
from itertools import count, product
from pathlib import Path
from statistics import median
from time import perf_counter, process_time, sleep
from typing import Any, cast

import pandas as pd
import torch
import torch.nn.functional as F

from benchmarks import baselines, limit
from interp import models
from interp.training.planning import Plan, make_plan
from interp.training.recipes import read_recipe
from interp.training.trainer import Trainer, training_tokens
from probes.core import Tokens

TARGETS = {"short": 3.5, "long": 3.5, "deep": 3.0, "high-order": 1.5}
"""How many times as fast as the best plain torch a step should be."""

_ROUNDS = 5
_SECONDS = 0.4

Step = Callable[[], object]


def workload(name: str, overrides: Mapping[str, Any] | None = None) -> Plan:
    """The plan of a TOML file in this folder, with more steps than a benchmark takes."""
    changes = {"steps": 10**6, **(overrides or {})}
    return make_plan(read_recipe(Path(__file__).with_name(f"{name}.toml"), changes), None)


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
    return pd.DataFrame({name: _column(name) for name in TARGETS})


def _column(name: str) -> dict[str, float]:
    plan = workload(name)
    model_spec = cast(models.ModelSpec, plan.model_spec)
    contenders = {"stock HookedTransformer": _torch_step(plan, baselines.stock(model_spec))}
    kinds = ["absolute", "relative"] if model_spec.architecture.relative else ["absolute"]
    torch.compiler.reset()
    for kind, mode in product(kinds, ("eager", "compiled")):
        model = baselines.Plain(model_spec, kind == "relative")
        contenders[f"plain torch, {kind}, {mode}"] = _torch_step(plan, model, mode == "compiled")
    contenders["tuned path"] = tuned_step(plan)
    times = milliseconds(contenders | limit.yardsticks())
    rates = limit.rates(times)
    tuned = times["tuned path"]
    plain = [
        min(times[f"plain torch, {kind}, {m}"] for m in ("eager", "compiled")) for kind in kinds
    ]
    batch = plan.stages[0].training.batch
    return {f"{contender}, ms": times[contender] for contender in contenders} | {
        "products, GFLOP/s": rates.operations / 1e6,
        "exponentials, G/s": rates.exponentials / 1e6,
        "tuned / limit": tuned / limit.least_time(model_spec, batch, rates),
        "tuned / limit of the work not saved": tuned
        / limit.least_time(model_spec, batch, rates, True),
        "stock / tuned": times["stock HookedTransformer"] / tuned,
        "best plain, absolute positions / tuned": plain[0] / tuned,
        "best plain, same positions / tuned": plain[-1] / tuned,
        "  its target": TARGETS[name],
        "cores busy": busy_cores(contenders["tuned path"]),
        "cores busy at batch 1": busy_cores(tuned_step(workload(name, {"batch": 1}))),
    }
