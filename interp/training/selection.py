"""Which of a model's weights are frozen, and which decay."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

import torch
from jaxtyping import Bool
from torch import Tensor

from interp.models.architecture import short_name
from interp.training.recipes import Training
from probes.core import Head, InputError

Selection: TypeAlias = dict[str, Bool[Tensor, "..."]]
"""For each weight's name, the entries that are selected."""

_PARTS = {
    r"layer (\d+)": ("blocks.{}.*",),
    r"attention (\d+)": ("blocks.{}.attn.*", "blocks.{}.ln1*"),
    r"mlp (\d+)": ("blocks.{}.mlp.*", "blocks.{}.ln2*"),
    "embed": ("embed.*",),
    "positions": ("pos_embed.*", "*.W_rel_?"),
    "unembed": ("unembed.*", "ln_final.*"),
}
_MATRICES = re.compile(r"_?W_(Q|K|V|O|U|in|out|gate)|a")


def frozen(model: Any, names: Sequence[str]) -> Selection:
    """The entries of the weights that `training.freeze` names."""
    selection = {name: torch.full(w.shape, False) for name, w in model.named_parameters()}
    for name in names:
        views = _named(selection, name)
        if not any(view.numel() for view in views):
            raise InputError(
                f'training.freeze: the model has nothing called {name!r}. Name a part ("layer 0", '
                '"attention 0", "head 0.0", "mlp 0", "embed", "positions", "unembed") or weights '
                '("W_Q", "blocks.0.attn.W_Q", "blocks.*.mlp.*").'
            )
        for view in views:
            view.fill_(True)
    if all(selection[name].all() for name, w in model.named_parameters() if w.requires_grad):
        raise InputError("training.freeze leaves no weight to train.")
    return selection


def decaying(model: Any, training: Training) -> Selection:
    """The entries that weight decay acts on: all, or only the matrices of linear maps."""
    selection = {}
    for name, weight in model.named_parameters():
        is_matrix = bool(_MATRICES.fullmatch(short_name(name)))
        selection[name] = torch.full(weight.shape, is_matrix or training.weight_decay_on == "all")
    return selection


def _named(selection: Selection, name: str) -> list[Tensor]:
    if head := re.fullmatch(r"(?:head )?(\d+)\.(\d+)", name):
        return _of_head(selection, Head(int(head[1]), int(head[2])))
    patterns: Sequence[str] = (name, f"*.{name}")
    for form, own in _PARTS.items():
        if match := re.fullmatch(form, name):
            patterns = [pattern.format(*match.groups()) for pattern in own]
    return [
        entries
        for weight, entries in selection.items()
        if any(fnmatchcase(weight, pattern) for pattern in patterns)
    ]


def _of_head(selection: Selection, head: Head) -> list[Tensor]:
    """A head's entries, without the norm and the output bias that its layer shares."""
    own = slice(head.head, head.head + 1)
    views = []
    for weight, entries in selection.items():
        if fnmatchcase(weight, f"blocks.{head.layer}.attn.W_rel_?"):
            views.append(entries[:, own])
        elif re.fullmatch(rf"blocks\.{head.layer}\.attn\.(W_[QKVO]|b_[QKV])", weight):
            views.append(entries[own])
    return views
