import pytest
import torch

import interp
import probes

CHAIN = interp.source("binary:p=0.2,q=0.3")
BATCH = CHAIN.sample(64, 32, 0)


def carrier(skip, attention, constant=0.0, mlp=False):
    """Predicts the kernel from the token, which these fractions of the two paths carry."""
    model = interp.build_model(
        2, 32, layers=1, width=3, mlp=mlp, layer_norm=False, window=1, init_std=0
    )
    low, high = torch.tensor(CHAIN.matrix[:, 1]).logit()
    with torch.no_grad():
        model.W_E[1, 0] = 1
        layer = model.blocks[0].attn
        layer.W_V[0, 0, 0], layer.W_O[0, 0, 1], layer.b_O[2] = 1, 1, constant
        model.W_U[:2, 1] = torch.tensor([skip, attention]) * (high - low)
        model.W_U[2, 1] = 1
        model.b_U[1] = low - constant
    return model


@pytest.mark.parametrize("mlp", [False, True])
@pytest.mark.parametrize(
    ("skip", "attention", "verdict"),
    [(1, 0, "skip"), (0, 1, "attention"), (0.5, 0.5, "either"), (3, -2, "both"), (0, 0, "neither")],
)
def test_each_verdict_on_a_model_built_to_earn_it(skip, attention, verdict, mlp):
    (layer,) = probes.reliance(carrier(skip, attention, mlp=mlp), BATCH).layers
    assert (layer.verdict, layer.certain) == (verdict, True)
    assert (layer.skip_share is None) == (verdict == "neither")


def test_shares_gain_and_direct_effects_have_their_known_values():
    result = probes.reliance(carrier(1, 0, mlp=True), CHAIN.sample(512, 32, 0))
    (layer,) = result.layers
    assert result.gain.value == pytest.approx(0.67301 - 0.54459, abs=0.003)
    for lost in (layer.skip_share, layer.skip_direct):
        assert lost.value == pytest.approx(1, abs=0.02)
    for kept in (layer.attention_share, layer.attention_direct, layer.mlp_share):
        assert kept.value == pytest.approx(0, abs=1e-6)


def test_a_large_constant_from_attention_fools_the_norm_and_zeroing_but_not_the_verdict():
    (layer,) = probes.reliance(carrier(1, 0, constant=5), BATCH, method="zero").layers
    assert layer.norm_ratio.value > 0.9
    assert layer.attention_share.value > 1
    assert layer.verdict == "skip"


def test_a_model_without_heads_relies_on_the_skip_path():
    model = interp.build_model(2, 32, layers=1, heads=0, width=3, layer_norm=False, init_std=0)
    model.embed, model.unembed = (known := carrier(1, 0)).embed, known.unembed
    assert probes.reliance(model, BATCH).layers[0].verdict == "skip"
    assert probes.induction(model, BATCH).heads == ()


def test_the_trained_counter_needs_attention_and_the_untrained_model_nothing(bundled, batch):
    assert probes.reliance(bundled.model(), batch).to_frame()["attention_share"].min() > 0.5
    assert set(probes.reliance(bundled.model(0), batch).to_frame()["verdict"]) == {"neither"}
