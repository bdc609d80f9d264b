"""The three-scalar model of Local to Global (Makkuva et al., 2024, arXiv 2406.03072)."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import entr, expit

from interp.sources.fixed import Binary

Starts = Float[np.ndarray, " start"]

_STEPS = 20_000
_STEP_SIZE = 0.05


def descend(chain: Binary, e: Starts, w: Starts) -> pd.DataFrame:
    """Gradient descent on the exact loss of logit = e^2 (1 + 2 w|w|) x + b - e^2 / 2.

    `learnt` is 0 at the stationary law and 1 at the kernel.
    """
    start = {"e": e, "w": w}
    weights = chain.stationary[:, None]
    ones = chain.matrix[:, 1:]
    x = np.array([[0.0], [1.0]])
    b = np.zeros_like(e)
    for _ in range(_STEPS):
        slope = (1 + 2 * w * np.abs(w)) * x - 0.5
        logits = e**2 * slope + b
        error = weights * (expit(logits) - ones)
        # w goes first, since its gradient needs e as it was.
        w = w - _STEP_SIZE * 4 * e**2 * np.abs(w) * error[1]
        e = e - _STEP_SIZE * 2 * e * (error * slope).sum(0)
        b = b - _STEP_SIZE * error.sum(0)
    loss = (weights * (np.logaddexp(0, logits) - ones * logits)).sum(0)
    worst = entr(chain.stationary).sum()
    best = chain.stationary @ entr(chain.matrix).sum(1)
    return pd.DataFrame({**start, "learnt": (worst - loss) / (worst - best)})
