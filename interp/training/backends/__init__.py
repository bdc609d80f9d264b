"""Ways to get a model's gradients. All of them update the hooked model's own weights."""

from interp.training.backends.choice import Backend, choose_backend
from interp.training.backends.weights import FlatWeights
