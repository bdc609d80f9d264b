"""Any module or function from token ids to logits."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import interp
import probes
from probes import InputError
from tests.every_probe import BEHAVIOURAL, MECHANISTIC, assert_same_frames
from tests.known import Recurrent, counted, stock_model

BATCH = interp.source("dirichlet:states=3").sample(24, 20, 0)


def bigram(tokens):
    return torch.from_numpy(counted(tokens, 3, 1)).log()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda logits: logits,
        lambda logits: logits.numpy(),
        lambda logits: SimpleNamespace(logits=logits),
        lambda logits: {"loss": None, "logits": logits},
        lambda logits: (logits, None),
        lambda logits: (torch.zeros(()), logits),
    ],
)
def test_a_counter_is_found_however_it_returns_its_logits(wrap):
    result = probes.strategy(lambda tokens: wrap(bigram(tokens)), BATCH)
    assert result.closest == "bigram"
    assert result.distance.high < 1e-12


def test_a_function_has_its_closed_form_and_its_transition():
    assert probes.closed_form(bigram, BATCH).weights["bigram"].value > 0.99
    flat = lambda tokens: torch.zeros(*tokens.shape, 3)  # noqa: E731
    found = probes.transitions({500: bigram, 0: flat, 100: flat, 900: bigram}, BATCH)
    assert [(t.before, t.after, t.low, t.high) for t in found.transitions] == [
        ("uniform", "bigram", 100, 500)
    ]
    assert found.formations == ()
    assert "only its predictions" in found.notes[0].text


@pytest.mark.slow
@pytest.mark.parametrize("probe", BEHAVIOURAL.values(), ids=BEHAVIOURAL)
def test_a_transformer_in_a_function_gets_the_same_results(probe):
    model = stock_model(d_vocab=3, n_ctx=20)
    assert_same_frames(probe(lambda tokens: model(tokens), BATCH), probe(model, BATCH), 1e-4)


OF_STATES = ("beliefs", "decoding", "steering")
OF_HEADS = {name: each for name, each in MECHANISTIC.items() if name not in OF_STATES}


@pytest.mark.parametrize("probe", OF_HEADS.values(), ids=OF_HEADS)
def test_a_mechanistic_probe_says_what_it_needs(probe):
    with pytest.raises(InputError, match=r"\(Recurrent\) has no attention"):
        probe(Recurrent(), BATCH)


def test_dropout_is_off_and_the_model_is_left_as_it_was():
    model, state = Recurrent(dropout=0.5), torch.get_rng_state()
    found = [probes.strategy(each, BATCH).loss for each in (model, model.forward)]
    assert model.training
    assert torch.equal(state, torch.get_rng_state())
    assert found == [probes.strategy(model.eval(), BATCH).loss] * 2


def test_states_can_be_some_tokens_after_a_bos():
    model = Recurrent(states=7).eval()
    ids = nn.functional.pad(torch.tensor([5, 2, 0])[BATCH.tokens], (1, 0), value=6)
    expected = model(ids)[:, 1:, [5, 2, 0]].double().log_softmax(-1)
    adapter = probes.Adapter(model, [5, 2, 0], bos=6)
    for each in (adapter, probes.Adapter(adapter)):
        torch.testing.assert_close(each.log_probs(BATCH.tokens), expected, atol=1e-6, rtol=0)


def one_hot(tokens):
    return nn.functional.one_hot(tokens, 3).float()


def peeking_within_blocks(tokens):
    return one_hot(tokens).unflatten(1, (-1, 4)).mean(2).repeat_interleave(4, 1) - 1


def peeking_at_one_place(tokens):
    logits = -one_hot(tokens)
    logits[:, 7] = -one_hot(tokens)[:, 8]
    return logits


@pytest.mark.parametrize(
    "model",
    [
        Recurrent(bidirectional=True),
        lambda tokens: -1e-3 * one_hot(tokens.roll(-1, 1)),
        lambda tokens: -one_hot(tokens).mean(1, keepdim=True).expand(-1, tokens.shape[1], -1),
        peeking_within_blocks,
        peeking_at_one_place,
    ],
)
@pytest.mark.parametrize("probe", BEHAVIOURAL.values(), ids=BEHAVIOURAL)
def test_a_model_that_sees_the_future_is_refused(probe, model):
    with pytest.raises(InputError, match="sees the future"):
        probe(model, BATCH)


def test_a_hook_may_be_noisy_or_average_the_batch_but_not_look_ahead():
    for edit, is_causal in [
        (lambda value: value + torch.randn_like(value), True),
        (lambda value: value.mean(0, keepdim=True).expand_as(value), True),
        (lambda value: value.flip(1), False),
    ]:
        model = stock_model(d_vocab=3, n_ctx=20)
        model.add_hook("blocks.0.hook_attn_out", lambda value, hook, edit=edit: edit(value))
        if is_causal:
            assert probes.strategy(model, BATCH).loss.value > 0
        else:
            with pytest.raises(InputError, match="sees the future"):
                probes.strategy(model, BATCH)


NOISY = Recurrent(dropout=0.5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Recurrent(batch_first=False), "batch_first"),
        (lambda tokens: NOISY(tokens), r"\.eval\(\)"),
        (lambda tokens: bigram(tokens)[:, -1:], "at every position"),
        (lambda tokens: bigram(tokens)[..., 0], "at every position"),
        (lambda tokens: one_hot(tokens).log(), "no chance at all"),
        (lambda tokens: "logits", "returned a str"),
        (lambda tokens: one_hot(tokens).long(), "floating-point"),
        (lambda tokens, targets: tokens, "failed on int64 token ids.*targets"),
        (Recurrent(states=5), "say which tokens are the states"),
        (probes.Adapter(Recurrent(), [0, 1, 9]), "failed on|from 0 to 2"),
        (np.ones(3), "needs a model"),
    ],
)
def test_what_would_give_a_wrong_verdict_is_refused_with_its_cause(model, message):
    with pytest.raises(InputError, match=message):
        probes.strategy(model, BATCH)


def test_log_probs_refuses_tokens_that_do_not_fit():
    adapter = probes.Adapter(stock_model())
    for tokens, message in [([[0] * 17], "context is 16"), ([[0, 2]], "outside the states")]:
        with pytest.raises(InputError, match=message):
            adapter.log_probs(torch.tensor(tokens))


def test_log_probs_follows_the_hooks_and_the_weights_of_a_model_that_changes():
    model, tokens = stock_model(), torch.tensor([[0, 1, 1]])
    adapter, hooks = probes.Adapter(model), [("hook_embed", lambda value, hook: 0 * value)]
    expected = model.run_with_hooks(tokens, fwd_hooks=hooks).log_softmax(-1).double()
    before = adapter.log_probs(tokens)
    with model.hooks(fwd_hooks=hooks):
        torch.testing.assert_close(adapter.log_probs(tokens), expected, atol=1e-6, rtol=0)
    model.W_E.data *= 0
    torch.testing.assert_close(adapter.log_probs(tokens), expected, atol=1e-6, rtol=0)
    assert not torch.allclose(before, expected)
