"""All that a probe may know of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from jaxtyping import Bool, Float
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from probes.core import Head, LogProbs, Note, Tokens, allowed_threads, torch_threads

T = TypeVar("T")

Logits: TypeAlias = Float[Tensor, "sequence position state"]
Residual: TypeAlias = Float[Tensor, "sequence position d_model"]
HeadMap: TypeAlias = Float[Tensor, "d_model d_head"]
HeadVectors: TypeAlias = Float[Tensor, "... head d_head"]
LagVectors: TypeAlias = Float[Tensor, "lag head d_head"]
Channel: TypeAlias = Literal["q", "k", "v"]
_Stream: TypeAlias = Literal["resid_pre", "resid_mid", "resid_post"]
SiteKind: TypeAlias = Channel | _Stream | Literal["embed", "pattern", "z", "attn_out", "mlp_out"]


class Site(NamedTuple):
    """Where an activation can be read or edited. `resid_mid` is where the skip path is added."""

    kind: SiteKind
    layer: int = 0

    def at_positions(self, activation: Tensor, positions: slice) -> Tensor:
        """A view of the site's activation at some positions. A pattern has two axes of them."""
        if self.kind == "pattern":
            return activation[..., positions, positions]
        return activation[:, positions]


@dataclass(frozen=True)
class Hook:
    """A function that reads a site's activation, less any BOS position, or edits it in place.

    It runs after the hooks that the model already has there or, if `first`, before them.
    `overwritten` marks the sequences whose activation it replaces without reading it. A model may
    then save itself the work, and give the hook zeros.
    """

    site: Site
    edit: Callable[[Tensor], object]
    first: bool = False
    overwritten: Bool[Tensor, " #sequence"] | None = None


def keeping(sites: Iterable[Site], kept: dict[Site, Tensor]) -> list[Hook]:
    """Hooks that put each site's activation into `kept`."""
    return [Hook(site, partial(kept.__setitem__, site)) for site in dict.fromkeys(sites)]


@dataclass(frozen=True)
class Chunk:
    """One forward pass over some rows. The activations are still on the model's device."""

    rows: slice
    logits: Logits
    activations: dict[Site, Tensor]

    @cached_property
    def log_probs(self) -> LogProbs:
        return self.logits.log_softmax(-1)


class HeadWeights(NamedTuple):
    """A head's maps from and to the residual stream, with the norm before it folded in.

    `output_as_read` lacks the mean that a later layer norm would take away.
    """

    query: HeadMap
    key: HeadMap
    value: HeadMap
    output: HeadMap
    output_as_read: HeadMap


class Predictor(ABC):
    """A map from sequences of states to next-state log-probabilities, in float64 on the CPU.

    It stands for a model as that is now, and remembers what it has computed. Make a new one after
    the model's weights or hooks change.
    """

    max_length: int | None
    """The model's context, less any BOS position; None if the model does not say."""

    rounding: float
    """The relative error that the model's arithmetic can explain."""

    weight_count: int
    """How many weights it has; 0 for a function, which does not say."""

    gains_from_threads: bool
    """Whether one pass is large enough to be shared among several threads."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Any] = {}
        self._known_of_tokens = WeakIdKeyDictionary()

    def threads(self) -> AbstractContextManager[None]:
        """Use the threads that suit the model. Only a probe's backward pass has to ask for it."""
        return torch_threads(allowed_threads() if self.gains_from_threads else 1)

    @abstractmethod
    def count_states(self, length: int) -> int:
        """How many states it predicts. Finding out may take a pass at this length."""

    @abstractmethod
    def log_probs(self, tokens: Tokens) -> LogProbs:
        """Its predictions: `result[b, n]` is for the state that follows `tokens[b, : n + 1]`."""

    @abstractmethod
    def check_runs(self, tokens: Tokens) -> None:
        """Refuse a model that has diverged, cannot take this length, or sees the future."""

    @abstractmethod
    def inspectable(self, length: int) -> "Inspectable":
        """The same model with its heads, at this length. Else `OutOfScope` says why not."""

    @abstractmethod
    def shuffled(self, seed: int) -> AbstractContextManager[None]:
        """Shuffle the entries within each weight, for the length of a `with` block.

        That keeps their sizes, and loses what was learnt. `log_probs` may not see the change.
        """

    def remember(self, tokens: Tokens, log_probs: LogProbs) -> None:
        """Cache the predictions of an intact pass, so that `log_probs` need not run it again."""
        self.cached("log_probs", lambda: log_probs, tokens)

    def cached(self, key: Hashable, compute: Callable[[], T], tokens: Tokens | None = None) -> T:
        """`compute()`, run once for this key. A result for `tokens` is dropped when they are."""
        known = self._known
        if tokens is not None:
            known = self._known_of_tokens.setdefault(tokens, {})
        if key not in known:
            known[key] = compute()
        return known[key]


class Inspectable(Predictor):
    """A predictor with layers of attention heads, and sites to hook.

    Every layer has `pattern`, `v` and `z`. A hook at a site that the model lacks, or that does not
    fire, raises `OutOfScope`. That the sites add up is not promised: see `decompositions`.
    """

    states: int
    width: int
    heads_by_layer: list[int]
    has_mlp: bool
    is_parallel: bool
    """Whether a layer's attention and MLP read the same input."""

    @property
    def layers(self) -> range:
        return range(len(self.heads_by_layer))

    @property
    def heads(self) -> list[Head]:
        return [Head(layer, h) for layer in self.layers for h in range(self.heads_by_layer[layer])]

    @property
    def stages(self) -> dict[str, Site]:
        """The residual stream after the embedding and after each layer."""
        outputs = {f"layer {layer}": Site("resid_post", layer) for layer in self.layers}
        return {"embedding": Site("resid_pre")} | outputs

    @property
    def notes(self) -> tuple[Note, ...]:
        """What a reader must know about anything that is said of its heads and paths."""
        return ()

    @property
    def final_site(self) -> Site:
        return Site("resid_post", self.layers[-1])

    @property
    @abstractmethod
    def layer_weight_count(self) -> int:
        """How many weights it has, without the embeddings."""

    @abstractmethod
    def log_probs(self, tokens: Tokens, hooks: Sequence[Hook] = ()) -> LogProbs: ...

    @abstractmethod
    def chunks(
        self, tokens: Tokens, sites: Sequence[Site] = (), hooks: Sequence[Hook] = ()
    ) -> Iterator[Chunk]:
        """Run the model a few rows at a time, keeping the activations at `sites`."""

    @abstractmethod
    def log_probs_under_each(
        self, tokens: Tokens, interventions: Iterable[Sequence[Hook]]
    ) -> Iterator[LogProbs]:
        """`log_probs` under each set of hooks. It is quickest if their layers come in order."""

    @abstractmethod
    def hooked(self, hooks: Sequence[Hook]) -> AbstractContextManager[None]:
        """Keep the hooks on the user's own model for the length of a `with` block."""

    @abstractmethod
    def decomposable(self) -> "Decomposable":
        """The same model with its weights. Else `OutOfScope` says why not."""

    @abstractmethod
    def check_read_out(self, length: int) -> None:
        """`OutOfScope` unless the final residual stream decides the logits."""

    @abstractmethod
    def read_out(self, residual: Residual) -> Logits:
        """The model's real logits, if this were its final residual stream."""


class Decomposable(Inspectable):
    """A transformer whose weights are known, so that what each part reads and writes is too."""

    def decomposable(self) -> "Decomposable":
        return self

    @property
    @abstractmethod
    def can_resume(self) -> bool:
        """Whether a pass can start at a layer: the residual stream is all that goes into one."""

    @abstractmethod
    def chunks(
        self,
        tokens: Tokens,
        sites: Sequence[Site] = (),
        hooks: Sequence[Hook] = (),
        with_gradients: bool = False,
    ) -> Iterator[Chunk]: ...

    @abstractmethod
    def without_hooks(self) -> AbstractContextManager[None]:
        """Take off the user's hooks for the length of a `with` block."""

    @abstractmethod
    def direct_logits(self, parts: Mapping[str, Residual], total: Residual) -> dict[str, Logits]:
        """Each part through the unembedding, with the final norm's scale held at that of `total`.

        The norm's and the unembedding's own biases are under "biases".
        """

    @abstractmethod
    def head_output(self, head: Head, z: HeadVectors) -> Float[Tensor, "... d_model"]:
        """What a head writes, given its layer's activation at `z`."""

    @abstractmethod
    def attention_bias(self, layer: int) -> Float[Tensor, " d_model"]:
        """What the layer's attention writes besides its heads' outputs."""

    @abstractmethod
    def attention_output(self, layer: int, z: HeadVectors) -> Residual:
        """What the layer's attention would write for this `z`, after any norm that follows it."""

    @abstractmethod
    def input_change(
        self,
        site: Site,
        residual: Residual,
        changes: Float[Tensor, "#head sequence position d_model"],
        heads: Sequence[int] | None = None,
    ) -> Float[Tensor, "sequence position head d_head"]:
        """How the queries, keys or values at `site` move if each head reads `residual + change`."""

    @abstractmethod
    def head_weights(self, head: Head) -> HeadWeights:
        """A head's weights, in float64 on the CPU. `OutOfScope` if its scores are not bilinear."""

    @abstractmethod
    def attention_scale(self, layer: int) -> float:
        """What the product of `q` and `k` is divided by. `OutOfScope` if they are normalised."""

    @abstractmethod
    def relative_terms(self, layer: int) -> tuple[LagVectors | None, LagVectors | None]:
        """What the layer adds to its keys, and to its values, at each lag."""

    @abstractmethod
    def differentiable(self) -> tuple["Decomposable", list[Tensor]]:
        """The model, or a copy if autograd cannot follow it, and its trainable weights."""
