"""Parts and heads."""

import pytest

from probes.core import Head
from probes.models import Part, as_predictor, parse_parts
from tests.known import stock_model


def test_a_models_heads_go_to_parts_and_back():
    model = as_predictor(stock_model())
    parts = parse_parts(model.heads, model)
    assert parts == [Part.from_head(head) for head in model.heads]
    assert [part.to_head() for part in parts] == model.heads
    assert [str(part) for part in parts] == [f"head {head}" for head in model.heads]
    assert parse_parts(Head(1, 0), model) == [Part("head", 1, 0)]


def test_a_whole_sublayer_is_no_head():
    with pytest.raises(ValueError, match="mlp 0 is not a head"):
        Part("mlp", 0).to_head()
