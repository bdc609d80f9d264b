"""The first screen says no more than the full answers do, and draws what was found."""

import re
from xml.etree import ElementTree

import pytest
import torch

import interp
from probes.core import add_alpha

pytestmark = pytest.mark.slow


def counter(tokens, order):
    return torch.from_numpy(add_alpha(tokens.numpy(), 2, range(1, order + 1), 1)[:, 1:])


def first_card(model, source, only="algorithm"):
    page = interp.report.build(model, source, length=32, sequences=32, only=only).html
    card = re.search("<article>(.*?)</article>", page, re.DOTALL)[1]
    picture = ElementTree.fromstring(re.search("<svg.*</svg>", card, re.DOTALL)[0])
    return card, picture, [each.text for each in picture.iter("text")]


@pytest.mark.parametrize(("order", "rule"), [(0, "need not match"), (2, "must match")])
def test_a_counters_picture_is_dark_at_its_lags(order, rule):
    _, picture, words = first_card(lambda t: counter(t, order).log(), "dirichlet:order=2")
    shades = [float(each) for box in picture.iter("rect") if (each := box.get("fill-opacity"))]
    assert shades == pytest.approx(([1] * order + [0, 0]) * 2, abs=0.01)
    assert rule in words


def test_a_tables_picture_has_its_chances():
    kernel = torch.tensor([[0.8, 0.2], [0.3, 0.7]])
    card, _, words = first_card(lambda tokens: kernel[tokens].log(), "binary:p=0.2,q=0.3")
    assert words[1:5] == ["0.80", "0.20", "0.30", "0.70"]
    assert "Caution" not in card


def test_a_hidden_chains_picture_is_the_machine():
    source = interp.source("rrxor")
    _, picture, _ = first_card(
        lambda tokens: (source.bayes_law(tokens) + 1e-9).log(), source, "algorithm,machine"
    )
    assert len([*picture.iter("circle")]) == 5


def test_a_doubt_shows_on_the_first_screen():
    def contrary_late(tokens):
        law = counter(tokens, 1)
        law[:, 28:29] = law[:, 28:29].flip(-1)
        return law.log()

    card, _, _ = first_card(contrary_late, "dirichlet")
    assert 'class="headline">Uncertain: ' in card
    assert "Caution" in card


def test_a_shortened_sentence_still_says_that_it_forgets():
    def forgetful(tokens):
        follows = torch.eye(2)[tokens.roll(-1, 1)]
        previous = tokens.roll(1, 1)
        same = (tokens[:, :, None] == tokens[:, None]) & (previous[:, :, None] == previous[:, None])
        age = torch.arange(tokens.shape[1])[:, None] - torch.arange(tokens.shape[1])
        weights = (0.9**age).tril(-1) * (torch.arange(tokens.shape[1]) > 0)
        return ((weights * same) @ follows + 1).log()

    card, _, _ = first_card(forgetful, "dirichlet:order=2")
    assert re.search(r"counts at order 2, with a memory of about \d+ tokens", card)
