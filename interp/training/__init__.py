"""Training from recipes: reproducible, resumable and safe to interrupt."""

from interp.training.api import train
from interp.training.backends.choice import use_compiled_attention
