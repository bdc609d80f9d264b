"""Not running a `HookedTransformer`'s MLPs on the sequences where a hook replaces their output."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from jaxtyping import Bool
from torch import Tensor, nn

from probes.models.interfaces import Hook, Residual
from probes.models.lens_hooks import has_hooks
from probes.models.modes import with_attribute


@contextmanager
def sparing_cut_mlps(model: Any, hooks: Sequence[Hook], rows: slice, offset: int) -> Iterator[None]:
    """For a pass over `rows`. Enter it before the hooks, which skip `offset` positions."""
    cut = {
        hook.site.layer: hook.overwritten
        for hook in hooks
        if hook.site.kind == "mlp_out" and hook.overwritten is not None and hook.overwritten.any()
    }
    with ExitStack() as stack:
        # A user's hook may read what ours would replace.
        if cut and not has_hooks(model):
            for layer, is_cut in cut.items():
                block = model.blocks[layer]
                spared = _Spared(block.mlp, is_cut if len(is_cut) == 1 else is_cut[rows], offset)
                stack.enter_context(with_attribute(block, "mlp", spared))
        yield


class _Spared(nn.Module):
    def __init__(self, mlp: nn.Module, is_cut: Bool[Tensor, " #sequence"], offset: int) -> None:
        super().__init__()
        self._mlp = mlp
        self._is_cut = is_cut
        self._offset = offset

    def forward(self, x: Residual) -> Residual:
        output = torch.zeros_like(x)
        if self._offset:
            output[:, : self._offset] = self._mlp(x[:, : self._offset].contiguous())
        if not self._is_cut.all():
            output[~self._is_cut] = self._mlp(x[~self._is_cut]).to(output.dtype)
        return output
