"""Sequences that a model draws from its own predictions."""

from contextlib import suppress

import numpy as np
import torch

from probes.behaviour.trials import Laws, Rule, Sequences, Trial
from probes.core import InputError, iid_tokens
from probes.models import Predictor

_COMPARED_SEQUENCES = 4


def own_samples(predict: Rule, drafts: Sequences, states: int, rng: np.random.Generator) -> Trial:
    """Keep each draft's first token. Fix the noise, and redraw all the rest until none changes.

    That is the sequence which sampling token by token gives, in far fewer passes.
    """
    count, length = drafts.shape
    tokens = drafts.copy()
    boosts = np.exp(rng.gumbel(size=(count, length - 1, states)))
    law = np.empty((count, length, states))
    unsettled = np.arange(count)
    for _ in range(length):
        law[unsettled] = predict(tokens[unsettled])
        drawn = (law[unsettled, :-1] * boosts[unsettled]).argmax(-1)
        changed = (drawn != tokens[unsettled, 1:]).any(1)
        tokens[unsettled, 1:] = drawn
        unsettled = unsettled[changed]
        if not len(unsettled):
            break
    return Trial("its own samples", tokens, law)


def on_prefixes(model: Predictor, length: int, prefix: int) -> Rule:
    """The laws on the first `prefix` of `length` tokens. A model that needs them all is padded."""

    def laws(tokens: Sequences) -> Laws:
        return model.log_probs(torch.from_numpy(tokens))[:, :prefix].exp().numpy()

    if prefix == length:
        return laws
    whole = iid_tokens(model.count_states(length), _COMPARED_SEQUENCES, length, 0).numpy()
    with suppress(InputError):
        if np.allclose(laws(whole[:, :prefix]), laws(whole), atol=model.rounding):
            return laws
    return lambda tokens: laws(np.pad(tokens, ((0, 0), (0, length - prefix))))
