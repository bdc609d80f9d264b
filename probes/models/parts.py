"""Names for the parts of a model that can be cut."""

import re
from dataclasses import dataclass
from typing import Any, Literal, cast

from probes.core import InputError
from probes.models.interfaces import Inspectable, Site, SiteKind

Kind = Literal["head", "attention", "mlp", "skip"]

_SITES: dict[Kind, SiteKind] = {
    "head": "z",
    "attention": "attn_out",
    "mlp": "mlp_out",
    "skip": "resid_pre",
}


@dataclass(frozen=True, order=True)
class Part:
    """One head, or a layer's whole attention, its MLP, or the skip path around its attention."""

    kind: Kind
    layer: int
    head: int | None = None

    def __str__(self) -> str:
        return (
            f"head {self.layer}.{self.head}" if self.kind == "head" else f"{self.kind} {self.layer}"
        )


def site_of(part: Part) -> Site:
    """Where the part's contribution can be read."""
    return Site(_SITES[part.kind], part.layer)


def parse_parts(named: Any, model: Inspectable) -> list[Part]:
    """One part or several, each a head's result, (layer, head), "1.0", "mlp 0" or the like."""
    several = isinstance(named, list | set | frozenset | tuple) and not _is_pair(named)
    parts = list(dict.fromkeys(_parse(one) for one in (named if several else [named])))
    heads = model.heads_by_layer
    for part in parts:
        if not 0 <= part.layer < len(heads):
            raise InputError(f"There is no {part}: the layers are 0 to {len(heads) - 1}.")
        if part.head is not None and not 0 <= part.head < heads[part.layer]:
            raise InputError(f"There is no {part}: that layer has {heads[part.layer]} head(s).")
        if part.kind == "mlp" and not model.has_mlp:
            raise InputError(f"There is no {part}: the model is attention-only.")
    return parts


def _is_pair(named: Any) -> bool:
    return (
        isinstance(named, tuple) and len(named) == 2 and all(hasattr(n, "__index__") for n in named)
    )


def _parse(named: Any) -> Part:
    if isinstance(named, Part):
        return named
    if named is None:
        raise InputError("There is nothing to ablate: `best` is None if no head does induction.")
    if _is_pair(named):
        return Part("head", int(named[0]), int(named[1]))
    if hasattr(named, "layer") and hasattr(named, "head"):
        return Part("head", named.layer, named.head)
    if isinstance(named, str):
        if head := re.fullmatch(r"(?:head )?(\d+)\.(\d+)", named):
            return Part("head", int(head[1]), int(head[2]))
        if path := re.fullmatch(r"(attention|mlp|skip) (\d+)", named):
            return Part(cast(Kind, path[1]), int(path[2]))
    raise InputError(
        f'{named!r} names no part. Use "head 1.0", (1, 0), "attention 0", "mlp 0" or "skip 0".'
    )
