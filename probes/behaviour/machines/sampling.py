"""The samples that machines are fitted to, compared on and scored on."""

import numpy as np

from probes.behaviour.generation import on_prefixes, own_samples
from probes.behaviour.machines.futures import Words
from probes.behaviour.machines.size import Spectrum
from probes.behaviour.trials import Laws, Sequences, Trial
from probes.models import Predictor

_LONGEST = 64
_TOKENS = 2560
_PILOT_SEQUENCES = 32
_FLATTENING = 0.3
_POSSIBLE = 1e-4


class Sampler:
    """Draws from a model. That does not predict its first token, which gets its own frequencies."""

    def __init__(self, model: Predictor, length: int, seed: int) -> None:
        self._model = model
        self._length = length
        self._seed = seed
        self._rng = np.random.default_rng(seed)
        self._states = model.count_states(length)
        used = min(length, _LONGEST)
        self._shape = (_TOKENS // used, used)
        self._predict = on_prefixes(model, length, used)
        drafts = self._rng.integers(self._states, size=(_PILOT_SEQUENCES, used))
        pilot = own_samples(self._predict, drafts, self._states, self._rng)
        self._frequencies = pilot.law.mean((0, 1))

    def typical(self) -> Trial:
        """New sequences, as the model draws them."""
        drafts = self._rng.choice(self._states, self._shape, p=self._frequencies)
        return own_samples(self._predict, drafts, self._states, self._rng)

    def evidence(self) -> tuple[Trial, Trial, Spectrum]:
        """A sample to fit to, one to compare sizes on, and the singular values.

        An exact model is right after rare tokens too, so it is led to the states that those reach.
        """
        fitted = self.typical()
        spectrum = self._spectrum(fitted)
        if spectrum.exact_rank is None:
            return fitted, self.typical(), spectrum
        fitted = self._unusual()
        wider = self._spectrum(fitted)
        if wider.exact_rank is None or wider.exact_rank > spectrum.exact_rank:
            spectrum = wider
        return fitted, self._unusual(), spectrum

    def _unusual(self) -> Trial:
        def predict(tokens: Sequences) -> Laws:
            return _flattened(self._predict(tokens))

        drafts = self._rng.choice(self._states, self._shape, p=_flattened(self._frequencies))
        tokens = own_samples(predict, drafts, self._states, self._rng).tokens
        return Trial("unusual samples", tokens, self._predict(tokens))

    def _spectrum(self, trial: Trial) -> Spectrum:
        words = Words.of(trial, self._seed)
        return Spectrum.of(words.chances(on_prefixes(self._model, self._length, words.length)))


def _flattened(law: Laws) -> Laws:
    weights = np.where(law > _POSSIBLE, law**_FLATTENING, 0)
    return weights / weights.sum(-1, keepdims=True)
