"""Every hand-built model by name, with the source that it is built for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import Field

from interp import models, sources
from interp.constructions import compressed, constant_depth, counters, decoys, theorems, two_layers
from interp.constructions.workbench import Features, Workbench
from interp.runs import Manifest, Run, describe_source, load, writing
from interp.sources import MarkovSource
from interp.sources.fixed import Binary
from interp.sources.in_context import Sparse
from interp.support.fields import Order, States
from interp.support.limits import MAX_LENGTH
from interp.support.settings import Settings, suggestion
from probes import InputError


class Request(Settings):
    """The options of a construction, checked."""

    states: States = 2
    order: Order = 1
    length: int = Field(default=128, ge=4, le=MAX_LENGTH)
    source: Any = None
    tied: bool = True
    code_width: int | None = None

    def model(self, logits: Callable[..., Features], *arguments: Any) -> Any:
        """The model whose logits are `logits(bench, *arguments)`, on a new workbench."""
        bench = Workbench(self.states, self.length)
        return bench.finish(logits(bench, *arguments))

    def dirichlet(self) -> MarkovSource:
        return sources.source("dirichlet", states=self.states, order=self.order)


Built = tuple[Any, MarkovSource]


@dataclass(frozen=True)
class _Entry:
    build: Callable[[Request], Built]
    options: Sequence[str]


def _theorem(point: Callable[[Binary, int, bool], Any], default: str) -> _Entry:
    def build(request: Request) -> Built:
        chain = sources.source(request.source or default)
        if not isinstance(chain, Binary):
            raise InputError(f"This construction is for a chain such as {default}, not {chain}.")
        return point(chain, request.length, request.tied), chain

    return _Entry(build, ("source", "tied"))


def _counter(request: Request) -> Built:
    source = request.dirichlet()
    return request.model(counters.counter, range(1, request.order + 1)), source


def _log_depth(request: Request) -> Built:
    source = request.dirichlet()
    return request.model(counters.log_depth, request.order), source


def _constant_depth(request: Request) -> Built:
    source = request.dirichlet()
    lags = tuple(range(1, request.order + 1))
    if request.source is not None:
        source = sources.source(request.source)
        if not isinstance(source, Sparse) or source.alpha != 1:
            raise InputError(f"This takes a source such as sparse:lags=[1,5], not {source}.")
        if (request.states, request.order) != (2, 1):
            raise InputError("A source decides the states and the order. Leave them out.")
        _check_length(source.order, request.length)
        lags = source.lags
    _check_precision(len(lags), constant_depth.MAX_LAGS)
    return constant_depth.constant_depth(source.states, lags, request.length), source


def _two_layers(build: Callable[[int, int, int], Any]) -> _Entry:
    def checked(request: Request) -> Built:
        source = request.dirichlet()
        _check_precision(request.order, two_layers.MAX_ORDER)
        return build(request.states, request.order, request.length), source

    return _Entry(checked, ("states", "order"))


def _compressed(request: Request) -> Built:
    source = request.dirichlet()
    model = compressed.compressed(request.states, request.order, request.length, request.code_width)
    return model, source


def _check_precision(order: int, limit: int) -> None:
    if order > limit:
        raise InputError(
            f"This construction is exact in float64 only up to order {limit}, not {order}. "
            "Use counter or log-depth."
        )


def _check_length(order: int, length: int) -> None:
    if length <= 2 * order:
        raise InputError(f"Order {order} needs a length over {2 * order}.")


def _unigram(request: Request) -> Built:
    return request.model(counters.unigram), sources.source("iid", states=request.states)


def _lags_1_3(request: Request) -> Built:
    source = sources.source("sparse", states=request.states, lags=[1, 3])
    return request.model(counters.counter, [1, 3]), source


def _rotated(request: Request) -> Built:
    model, source = _counter(request)
    return decoys.rotated(model), source


def _memoriser(logits: Callable[..., Features], lag: int = 1) -> _Entry:
    def build(request: Request) -> Built:
        kernel = Binary(p=0.2, q=0.3).matrix
        source = sources.source("chain", kernel=kernel, lags=[lag])
        return request.model(logits, kernel), source

    return _Entry(build, ())


def _first_order(logits: Callable[[Workbench], Features]) -> _Entry:
    return _Entry(lambda request: (request.model(logits), request.dirichlet()), ("states",))


CATALOGUE = {
    "kernel": _theorem(theorems.kernel, "binary:p=0.2,q=0.3"),
    "stationary": _theorem(theorems.stationary, "binary:p=0.5,q=0.8"),
    "unigram": _Entry(_unigram, ("states",)),
    "counter": _Entry(_counter, ("states", "order")),
    "log-depth": _Entry(_log_depth, ("states", "order")),
    "constant-depth": _Entry(_constant_depth, ("states", "order", "source")),
    "two-head": _two_layers(two_layers.two_head),
    "one-head": _two_layers(two_layers.one_head),
    "compressed": _Entry(_compressed, ("states", "order", "code_width")),
    "uniform-attention": _memoriser(decoys.uniform_attention),
    "previous-token": _memoriser(decoys.previous_token, lag=2),
    "both-paths": _memoriser(decoys.both_paths),
    "duplicate-token": _first_order(decoys.duplicate_token),
    "latest-match": _first_order(decoys.latest_match),
    "disconnected": _first_order(decoys.disconnected),
    "negative-image": replace(_first_order(decoys.negative_image), options=()),
    "redundant": _first_order(decoys.redundant),
    "padded": _first_order(decoys.padded),
    "lags-1-3": _Entry(_lags_1_3, ("states",)),
    "rotated": _Entry(_rotated, ("states", "order")),
}


def assemble(name: str, **options: Any) -> Built:
    """Build a named model, which carries no trace of its name, and the source that it is for."""
    if name not in CATALOGUE:
        raise InputError(f"There is no construction {name!r}. {suggestion(name, CATALOGUE)}")
    request = Request.parse(options, name)
    entry = CATALOGUE[name]
    for key in options.keys() - {"length", *entry.options}:
        if getattr(request, key) != Request.model_fields[key].default:
            takes = ", ".join(["length", *entry.options])
            raise InputError(f"{name} has no choice of {key}. It takes: {takes}.")
    _check_length(request.order, request.length)
    return entry.build(request)


def construct(
    name: str,
    out: str | PathLike[str],
    *,
    states: int = 2,
    order: int = 1,
    length: int = 128,
    source: sources.SourceLike | None = None,
    tied: bool = True,
    code_width: int | None = None,
) -> Run:
    """Store a model with hand-set weights, whose circuit is known.

    Args:
        name: "kernel", "stationary", "unigram", "counter", "log-depth", "constant-depth",
            "two-head", "one-head", "compressed", or that of a decoy.
        out: The run folder.
        states: How many states.
        order: The tokens of context that it matches.
        length: Its context.
        source: For "kernel" and "stationary", the binary chain. For "constant-depth", a sparse
            source, whose lags it then matches.
        tied: For those two, whether the embedding is the unembedding.
        code_width: For "compressed", the width of each state's code; by default 8 ln(states).

    Returns:
        A `Run` of one checkpoint.
    """
    sizes = {"states": states, "order": order, "length": length}
    model, chain = assemble(name, **sizes, source=source, tied=tied, code_width=code_width)
    manifest = Manifest(
        model=model.model_spec, length=length, construction=name, **describe_source(chain)
    )
    with writing(Path(out).expanduser(), manifest) as writer:
        writer.save_checkpoint(0, models.weights_of(model))
    return load(out)
