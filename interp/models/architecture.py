"""The options of our models, as a recipe's [model] table gives them."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from interp.support import limits
from interp.support.settings import Settings
from probes import InputError
from probes.core import Head

Positive = Annotated[int, Field(ge=1)]
PositionKind = Literal[
    "absolute",
    "rotary",
    "relative-keys",
    "relative-keys-values",
    "absolute-and-relative-keys",
    "none",
]


class Clamp(Settings):
    """A head, as in "0.0", and the lags at which its attention is planted or forbidden."""

    head: str = Field(pattern=r"^\d+\.\d+$")
    lags: tuple[Annotated[int, Field(ge=0)], ...] = Field(min_length=1)

    @property
    def place(self) -> Head:
        return Head(*map(int, self.head.split(".")))


class Architecture(Settings):
    """The [model] table of a recipe. docs/recipes.md describes each key."""

    layers: int = Field(default=2, ge=1, le=limits.MAX_LAYERS)
    heads: tuple[Annotated[int, Field(ge=0)], ...] = (1,)
    width: Positive = 16
    head_width: Positive | None = None
    mlp: bool = True
    mlp_width: Positive | None = None
    activation: Literal["relu", "gelu", "gelu_new"] = "relu"
    layer_norm: bool = True
    biases: bool = True
    tied: bool = False
    embedding: Literal["table", "binary"] = "table"
    positions: PositionKind = "absolute"
    window: Positive | None = None
    dtype: Literal["float32", "float64"] = "float32"
    init_std: float = Field(default=0.02, ge=0)
    init_constants: dict[str, float] = Field(default_factory=dict)
    init_scaled: bool = False
    plant: tuple[Clamp, ...] = ()
    forbid: tuple[Clamp, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _one_count_for_all_layers(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(values.get("heads"), int | str):
            return {**values, "heads": (values["heads"],)}
        return values

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.heads) not in (1, self.layers):
            raise InputError(f"heads lists {len(self.heads)} layers, but layers is {self.layers}.")
        if not self.mlp and not any(self.heads):
            raise InputError("With no heads and no MLP the layers would be empty.")
        for heads in self.heads:
            if heads and self.head_width is None and self.width % heads:
                raise InputError(
                    f"{heads} heads do not divide the width {self.width}: set head_width."
                )
            if self.positions == "rotary" and self.d_head(heads) % 2:
                raise InputError(f"Rotary heads need an even width, not {self.d_head(heads)}.")
        places = [clamp.place for clamp in self.clamps]
        for clamp, (layer, head) in zip(self.clamps, places, strict=True):
            if layer >= self.layers or head >= self.heads_by_layer[layer]:
                raise InputError(f"There is no head {clamp.head} to plant or forbid a pattern in.")
            if places.count(clamp.place) > 1:
                raise InputError(f"Head {clamp.head} is named twice in plant and forbid.")
        return self

    @property
    def clamps(self) -> tuple[Clamp, ...]:
        return self.plant + self.forbid

    @property
    def heads_by_layer(self) -> tuple[int, ...]:
        return self.heads * self.layers if len(self.heads) == 1 else self.heads

    def d_head(self, heads: int) -> int:
        """The width of each head in a layer with that many heads."""
        return self.head_width or self.width // max(heads, 1)

    @property
    def d_mlp(self) -> int:
        if not self.mlp:
            return 0
        return self.mlp_width or 4 * self.width

    @property
    def relative(self) -> bool:
        return "relative" in self.positions

    @property
    def absolute(self) -> bool:
        return "absolute" in self.positions


class ModelSpec(Settings):
    """All that is needed to build one of our models."""

    kind: Literal["markov"] = "markov"
    architecture: Architecture
    states: int = Field(ge=2, le=limits.MAX_VOCABULARY)
    length: int = Field(ge=2, le=limits.MAX_LENGTH)

    @model_validator(mode="after")
    def _buildable(self) -> Self:
        shape = self.architecture
        if shape.embedding == "binary" and self.states != 2:
            raise InputError(f"The binary embedding needs 2 states; the source has {self.states}.")
        reach = min(shape.window or self.length, self.length)
        for clamp in shape.clamps:
            if max(clamp.lags) >= reach:
                raise InputError(
                    f"Head {clamp.head} sees lags up to {reach - 1}, not {max(clamp.lags)}."
                )
            if clamp in shape.forbid and len(set(clamp.lags)) == reach:
                raise InputError(f"Every lag of head {clamp.head} is forbidden. Leave it one.")
        fix = "Use a smaller model."
        limits.check_limit(self.size, limits.MAX_PARAMETERS, "The model's weights", fix)
        return self

    @property
    def size(self) -> int:
        """About how many weights the model has."""
        shape = self.architecture
        inner = sum(heads * shape.d_head(heads) for heads in shape.heads_by_layer)
        count = shape.width * (4 * inner + 2 * shape.layers * shape.d_mlp + 2 * self.states)
        if shape.relative:
            count += 2 * inner * self.length
        return count + shape.width * self.length


def short_name(weight: str) -> str:
    """What a recipe may call a weight: `W_Q` for `blocks.0.attn.W_Q`."""
    return weight.rpartition(".")[2]
