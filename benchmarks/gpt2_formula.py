"""How much of GPT-2 does the formula explain, and what is the rest? All on held-out sequences."""

from typing import TypeAlias

import numpy as np
import pandas as pd
import torch
import typer
from jaxtyping import Float
from torch import Tensor, nn

import interp
import probes
from probes.behaviour.formulas.formula import Formula, Number
from probes.behaviour.rivals import Rival, Rivals
from probes.behaviour.trials import Gaps, Laws, Rule, Sequences, Trial, explained
from probes.models import Predictor, predictor_for

STATES = 4
Features: TypeAlias = Float[Tensor, "*position state feature"]
_STEPS = 2000
_WIDTH = 48
_EARLY = 10


def gaps_to_symmetric(model: Predictor, trial: Trial, rng: np.random.Generator) -> Gaps:
    """The least gaps that a rule which treats the states alike can have, in expectation.

    The data treat them alike, so the model on renamed states is a second draw around its own
    average over namings. Two draws are twice as far apart as either is from the average.
    """
    names = rng.permuted(np.tile(np.arange(STATES), (len(trial.tokens), 1)), axis=1)
    renamed = torch.from_numpy(np.take_along_axis(names, trial.tokens, axis=1))
    law = Trial.of(model, trial.name, renamed).law
    return trial.gaps(np.take_along_axis(law, names[:, None], axis=2)) / 2


def with_more_pieces(formula: Formula) -> Formula:
    """A start with the pieces of the family that the search left out."""
    start = {"decay": 0.01, "unigram_weight": 0.1, "log_weight": 0.9, "linear_weight": 0.1}
    numbers = {Number(name): value for name, value in start.items()}
    numbers |= {Number("beta", formula.counters[0], (lag,)): 0.2 for lag in (4, 5, 6)}
    numbers |= {Number("echo", lags=(lag,)): 0.0 for lag in (2, 3, 4)}
    zeros = [0.0] * STATES * (STATES - 1)
    wider = formula.with_fitted(numbers)
    return wider.with_table("prior", (1,), zeros).with_table("bias", (2,), zeros)


def candidates(tokens: Sequences, law: Laws) -> dict[str, list[Laws]]:
    """For each mechanism, the terms that it would add to the logits of `law`."""
    count, length = tokens.shape
    current = np.eye(STATES)[tokens]
    distance = np.subtract.outer(np.arange(length), np.arange(length))
    same = tokens[:, :, None] == tokens[:, None]
    # By query and key: how long their contexts match, and how well they have agreed lately.
    matched, agreed = np.zeros((2, count, length, length))
    for query in range(1, length):
        matched[:, query, 1:] = same[:, query, :-1] * (1 + matched[:, query - 1, :-1])
        agreed[:, query, 1:] = same[:, query, :-1] - 1 / STATES + 0.9 * agreed[:, query - 1, :-1]

    def back(values: Laws, places: int) -> Laws:
        return np.pad(values, ((0, 0), (places, 0), (0, 0)))[:, :length]

    def log_counts(weights: np.ndarray) -> Laws:
        counts = np.tril(weights) @ current + 0.5
        return np.log(counts / counts.sum(-1, keepdims=True))

    logits = np.log(STATES * law)
    hits = (back(logits, 1) * current).sum(-1, keepdims=True)
    fading = [np.tril(rate**distance) for rate in (0.5, 0.8, 0.95)]
    records = [each @ hits / each.sum(1, keepdims=True) for each in fading]
    successor = current @ np.eye(STATES, k=1)
    in_order = (back(successor, 1) * current).sum(-1, keepdims=True)
    early = np.arange(1, length + 1)[:, None] ** -0.5
    unseen = 1.0 * (current.cumsum(1) == 0)
    return {
        "longer matches": [log_counts(matched >= order) for order in (0, 1, 2, 3, 4, 6, 8)],
        "periods": [log_counts(np.exp(beta * agreed)) for beta in (0.25, 0.5, 1.0)],
        "recent tokens": [*(back(current, lag) for lag in range(8)), *map(log_counts, fading)],
        "confidence": [logits * each for each in (early, *records)],
        "the alphabet": [
            *(successor * each for each in (1, early, in_order, in_order * early, unseen)),
            *(back(successor, lag) for lag in (1, 2)),
        ],
    }


class Network(nn.Module):
    """Each state's logit, from its own features and those of the others, in their order."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.direct = nn.Linear(features, 1)
        self.own = nn.Sequential(nn.Linear(features, _WIDTH), nn.ReLU())
        self.joint = nn.Linear(STATES * _WIDTH, STATES * _WIDTH)
        self.out = nn.Linear(_WIDTH, 1)

    def forward(self, features: Features) -> Float[Tensor, "*position state 1"]:
        own = self.own(features)
        hidden = own + self.joint(own.flatten(-2)).view_as(own)
        return self.direct(features) + self.out(hidden.relu())


def regressed(rivals: Rivals, base: Rule, names: list[str], is_linear: bool = True) -> list[Gaps]:
    """The gaps of a rule with these mechanisms added, fitted on the rows that the formula was."""

    def features(tokens: Sequences) -> Features:
        law = base(tokens)
        found = candidates(tokens, law)
        terms = [np.log(law), *(term for name in names for term in found[name])]
        return torch.from_numpy(np.stack(terms, -1)).float()

    fitted = [each.fitted for each in rivals.experiment.trials]
    inputs = torch.cat([features(each.tokens) for each in fitted]).flatten(0, 1)
    roots = torch.cat([torch.from_numpy(each.law) for each in fitted]).flatten(0, 1).sqrt()
    torch.manual_seed(0)
    network = nn.Linear(inputs.shape[-1], 1) if is_linear else Network(inputs.shape[-1])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0 if is_linear else 0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=_STEPS)
    for rows in torch.randint(len(inputs), (_STEPS, 256)):
        log_law = network(inputs[rows])[..., 0].log_softmax(-1)
        optimiser.zero_grad()
        ((log_law / 2).exp() - roots[rows]).square().mean().backward()
        optimiser.step()
        schedule.step()

    def rule(tokens: Sequences) -> Laws:
        return network(features(tokens))[..., 0].softmax(-1).detach().numpy()

    return Rival.of("regression", rule, rivals.experiment.held_out).gaps


def main(sequences: int = 32, seed: int = 0) -> None:
    """Print the verdict, and the share of GPT-2 that each account explains."""
    run = interp.load("hf:openai-community/gpt2", source=f"dirichlet:states={STATES},order=1")
    batch = run.source.sample(64, 100, seed + 1)
    model = predictor_for(run.model(), batch)
    found = probes.algorithm(model, batch, sequences=sequences, seed=seed)
    print(f"{found.kind}: {found.formula}\ncounting: {found.counting}")
    rivals = Rivals.of(model, batch, sequences, seed)
    trials, formula = rivals.experiment.held_out, rivals.reading.formula
    left = np.concatenate(rivals.formula.gaps)
    print(
        f"The first {_EARLY} positions hold {left[:, :_EARLY].sum() / left.sum():.2f} of the rest."
    )
    rng = np.random.default_rng(seed)
    bigram = rivals.refitted(Formula().with_counters([(1,)]))
    no_tables = rivals.refitted(formula.without(formula.named("bias") | formula.named("prior")))
    gaps = {
        "bigram counter": rivals.scored(bigram).gaps,
        "formula without tables": rivals.scored(no_tables).gaps,
        "formula": rivals.formula.gaps,
        "formula + more pieces": rivals.scored(rivals.refitted(with_more_pieces(formula))).gaps,
        "best symmetric rule": [gaps_to_symmetric(model, each, rng) for each in trials],
    }
    names = list(candidates(trials[0].tokens, trials[0].law))
    # Added to a plain counter, the same terms show whether they can find anything at all.
    for label, base in (("bigram counter", bigram), ("formula", formula)):
        gaps |= {
            f"{label} + {each}": regressed(rivals, rivals.rule(base), [each]) for each in names
        }
    gaps["formula + all five"] = regressed(rivals, rivals.rule(formula), names)
    gaps["network on all five"] = regressed(rivals, rivals.rule(formula), names, is_linear=False)
    table = {
        name: {"all": str(explained(trials, each))}
        | {
            one.name: 1 - gap.sum() / one.spread.sum()
            for one, gap in zip(trials, each, strict=True)
        }
        for name, each in gaps.items()
    }
    print(pd.DataFrame.from_dict(table, orient="index").round(2).to_string())


if __name__ == "__main__":
    typer.run(main)
