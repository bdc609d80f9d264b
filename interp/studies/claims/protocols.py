"""The settings in the authors' own code. docs/reproduction.md says where each was read."""

from typing import Any

from interp.studies.claims.claim import NEW_SEEDS

FEW_NEW_SEEDS = NEW_SEEDS[:3]
"""For runs that take over a minute."""


def markov_gpt(source: str, length: int, steps: int, **settings: Any) -> dict[str, Any]:
    """The recipe of Bond1995/Markov and Bond1995/Constant-depth-Transformers."""
    keys = {
        "layers": 1,
        "width": 8,
        "activation": "gelu",
        "biases": False,
        "tied": True,
        "init_scaled": True,
        "batch": 16,
        "steps": steps,
        "learning_rate": 2e-3,
        "schedule": "cosine",
        "warmup": steps // 50,
        "decay_fraction": 0.98,
        "learning_rate_floor": 0.2,
        "weight_decay": 1e-3,
        "weight_decay_on": "matrices",
        "checkpoints": 2,
    }
    return {"recipe": {"source": source, "length": length}, "set": keys | settings}


def induction_gpt(source: str, **settings: Any) -> dict[str, Any]:
    """The recipe of EzraEdelman/Evolution-of-Statistical-Induction-Heads."""
    keys = {
        "mlp": False,
        "positions": "relative-keys",
        "init_scaled": True,
        # Its norms have biases, and its linear maps have none.
        "freeze": ["b_Q", "b_K", "b_V", "b_O", "b_U"],
        "learning_rate": 5e-4,
        "dropout": 0.1,
        "weight_decay": 0.1,
        "weight_decay_on": "matrices",
    }
    return {"recipe": {"source": source, "length": 100}, "set": keys | settings}
