import copy
from functools import partial

import pandas as pd
import pytest
import torch
from hypothesis import given
from transformer_lens import HookedTransformer, patching

import interp
import probes
from probes import InputError
from tests.interp.models.options import COMBINED, EACH

TOKENS = torch.randint(2, (3, 11), generator=torch.Generator().manual_seed(0))
build = partial(interp.build_model, 2, 11, init_std=0.5)


def assert_causal(model):
    logits = model(TOKENS)
    for position in (1, 6, 10):
        changed = TOKENS.clone()
        changed[:, position] ^= 1
        other = model(changed)
        assert torch.equal(other[:, :position], logits[:, :position])
        assert not torch.equal(other[:, position], logits[:, position])
    torch.testing.assert_close(model(TOKENS[:, :5]), logits[:, :5], atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("options", EACH, ids=str)
def test_each_option_is_causal_hookable_and_storable(options, tmp_path):
    model = build(**options)
    assert isinstance(model, HookedTransformer)
    assert_causal(model)
    logits, cache = model.run_with_cache(TOKENS)
    flipped = [("blocks.1.hook_resid_pre", lambda value, hook: cache[hook.name])]
    assert torch.equal(model.run_with_hooks(1 - TOKENS, fwd_hooks=flipped), logits)
    assert torch.equal(copy.deepcopy(model)(TOKENS), logits)
    interp.Recorder(tmp_path, "iid").save(model, 0)
    assert torch.equal(interp.load(tmp_path).model()(TOKENS), logits)


@given(COMBINED)
def test_combinations_are_causal(options):
    assert_causal(build(**options, dtype="float64"))


def test_relative_terms_follow_their_formula():
    model = build(heads=2, positions="relative-keys-values")
    _, cache = model.run_with_cache(TOKENS)
    layer, (q, k, v) = model.blocks[1].attn, (cache[name, 1][0, :, 1] for name in "qkv")
    lags = 7 - torch.arange(8)
    pattern = ((k[:8] + layer.W_rel_K[lags, 1]) @ q[7] / 8**0.5).softmax(0)
    torch.testing.assert_close(cache["pattern", 1][0, 1, 7, :8], pattern)
    torch.testing.assert_close(cache["z", 1][0, 7, 1], pattern @ (v[:8] + layer.W_rel_V[lags, 1]))
    assert not cache["pos_embed"].any()


def test_generation_is_the_same_with_a_key_value_cache():
    model = interp.build_model(2, 32, init_std=0.5, positions="relative-keys-values")
    options = {"max_new_tokens": 7, "do_sample": False, "stop_at_eos": False, "verbose": False}
    with_cache, without = (
        model.generate(TOKENS[:, :3], use_past_kv_cache=use, **options) for use in (True, False)
    )
    assert torch.equal(with_cache, without)


def test_transformer_lens_patching_recovers_the_clean_answer():
    model = build(positions="relative-keys", tied=True)
    logits, cache = model.run_with_cache(TOKENS)
    corrupt = TOKENS.clone()
    corrupt[:, 4] ^= 1
    errors = patching.get_act_patch_resid_pre(
        model, corrupt, cache, lambda patched: (patched - logits).abs().max()
    )
    assert errors[0, 4] == 0
    assert errors[0, 5] > 0


def test_layers_with_their_own_head_count_follow_the_models_switches():
    model = build(heads=[4, 1])
    model.set_use_attn_result(True)
    _, cache = model.run_with_cache(TOKENS)
    assert [cache["result", layer].shape[2] for layer in (0, 1)] == [4, 1]
    assert [block.attn.W_Q.shape for block in model.blocks] == [(4, 16, 4), (1, 16, 16)]


def test_a_window_counts_the_current_token():
    pattern = build(window=3).run_with_cache(TOKENS)[1]["pattern", 0][0, 0, 8]
    assert pattern.nonzero().flatten().tolist() == [6, 7, 8]


@pytest.mark.parametrize("embedding", ["table", "binary"])
@pytest.mark.parametrize("tied", [False, True])
def test_constraints_hold_through_training(tied, embedding):
    model = copy.deepcopy(build(tied=tied, embedding=embedding, biases=False))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    model(TOKENS, return_type="loss").backward()
    optimiser.step()
    assert torch.equal(model.W_U, model.W_E.T) == tied
    assert (not model.W_E[0].any() and not model.W_U[:, 0].any()) == (embedding == "binary")
    assert model.b_U.any()
    assert not (model.b_O.any() or model.b_in.any() or model.ln_final.b.any())


def test_the_start_follows_the_seed_the_scale_and_the_constants():
    before = torch.get_rng_state()
    model = interp.build_model(2, 200, embedding="binary", init_constants={"e": -1, "W_in": 2})
    assert model.W_pos.std().item() == pytest.approx(0.02, rel=0.05)
    assert (model.embed.e == -1).all() and (model.W_in == 2).all()
    assert torch.equal(build(seed=1).W_Q, build(seed=1).W_Q)
    assert not torch.equal(build(seed=1).W_Q, build(seed=2).W_Q)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": [1, 1, 1]}, "lists 3 layers"),
        ({"heads": 3}, "do not divide"),
        ({"heads": 0, "mlp": False}, "empty"),
        ({"width": 5, "positions": "rotary"}, "even"),
        ({"width": 10**6}, "the limit is"),
        ({"init_constants": {"W_inn": 1}}, "Did you mean 'W_in'"),
    ],
)
def test_an_impossible_model_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        build(**options)


@pytest.mark.parametrize("options", EACH, ids=str)
def test_processing_the_weights_keeps_the_predictions_or_is_refused(options):
    model, generator = build(**options), torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn(weight.shape, generator=generator)
    before = model(TOKENS).log_softmax(-1)
    if options.get("tied") or options.get("embedding") == "binary":
        with pytest.raises(InputError, match="cannot be folded"):
            model.process_weights_()
    else:
        model.process_weights_()
        assert model.W_U.mean(-1).abs().max() < 1e-6
    torch.testing.assert_close(model(TOKENS).log_softmax(-1), before, atol=1e-4, rtol=1e-4)


def test_a_processed_model_has_the_same_heads(bundled, batch):
    model = bundled.model()
    with pytest.raises(InputError, match="cannot be refactored"):
        model.process_weights_(refactor_factored_attn_matrices=True)
    model.process_weights_()
    for probe in (probes.induction, probes.reliance):
        found, expected = (probe(each, batch[:16]).to_frame() for each in (model, bundled.model()))
        # Centring changes norms, and no prediction.
        kept = [name for name in found if "norm_ratio" not in name]
        pd.testing.assert_frame_equal(found[kept], expected[kept], atol=1e-3)
