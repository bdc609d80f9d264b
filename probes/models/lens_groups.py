"""The groups of heads that share keys and values, in a TransformerLens model."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Any, TypeAlias, get_args

from jaxtyping import Float
from torch import Tensor

from probes.models.interfaces import Channel, Site
from probes.models.modes import with_attribute

_Weights: TypeAlias = Float[Tensor, "group d_model d_head"]


class KeyGroups:
    """Each layer's query, key and value weights, and which heads read which."""

    def __init__(self, attentions: Sequence[Any]) -> None:
        self._attentions = attentions
        self._views: dict[int, dict[str, _Weights]] = {}

    def _stored(self, layer: int) -> dict[str, _Weights]:
        """Views of the layer's weights. They are kept, as an ungrouped bridge cannot give them."""
        if layer not in self._views:
            attention = self._attentions[layer]
            self._views[layer] = {each: _weights_of(attention, each) for each in get_args(Channel)}
        return self._views[layer]

    def _heads(self, layer: int) -> int:
        return len(self._stored(layer)["q"])

    def _repeats_itself(self, layer: int) -> bool:
        """A `HookedTransformer` has an option to repeat keys and values before their hooks."""
        attention = self._attentions[layer]
        return hasattr(attention, "_W_K") and attention.cfg.ungroup_grouped_query_attention

    def size(self, layer: int) -> int:
        """How many heads read each vector at the layer's `k` and `v`."""
        if self._repeats_itself(layer):
            return 1
        return self._heads(layer) // len(self._stored(layer)["k"])

    def projection(
        self, site: Site, heads: Sequence[int] | None = None
    ) -> Float[Tensor, "head d_model d_head"]:
        """These heads' weights for `q`, `k` or `v`; by default, those of each vector there."""
        weights = self._stored(site.layer)[site.kind]
        count = self._heads(site.layer)
        if heads is None:
            if not self._repeats_itself(site.layer):
                return weights
            heads = range(count)
        return weights[[head * len(weights) // count for head in heads]]

    @contextmanager
    def ungrouped(self, layer: int) -> Iterator[None]:
        """For the length of a block, the layer takes keys and values that are already repeated.

        Each kind of layer has its own names for this. `check_heads_apart` sees that it worked.
        """
        attention = self._attentions[layer]
        heads = self._heads(layer)
        settings = {
            "repeat_kv_heads": 1,  # HookedTransformer
            "num_key_value_groups": 1,  # transformers
            "kv_repeats": 1,  # a native bridge
            "n_kv_heads": heads,  # a native bridge
        }
        with ExitStack() as stack:
            for owner in (attention, getattr(attention, "original_component", attention)):
                for name in settings.keys() & vars(owner).keys():
                    stack.enter_context(with_attribute(owner, name, settings[name]))
            if hasattr(attention, "original_component"):
                # A bridge's layers share one config, so this one gets a copy.
                config = copy(attention.config)
                config.n_key_value_heads = heads
                # Split inputs give the same keys, but by a route that cannot take more of them.
                config.use_split_qkv_input = config.use_attn_in = False
                stack.enter_context(with_attribute(attention, "config", config))
            yield


def _weights_of(attention: Any, channel: Channel) -> _Weights:
    """W_Q, W_K or W_V. Where heads share keys and values, `_W_K` and `_W_V` have each once."""
    name = f"W_{channel.upper()}"
    if hasattr(attention, f"_{name}"):
        name = f"_{name}"
    return getattr(attention, name).detach()
