import numpy as np
import pytest
import torch

import interp
import probes
from tests.known import built, matching, stock_model, with_pattern

IID = interp.source("iid:states=3").sample(16, 16, 0)


def centred(table):
    return (table - table.mean(-1, keepdim=True)).detach().flatten()


def test_in_a_plain_first_layer_the_tables_are_the_weights():
    options = {"layers": 1, "heads": 2, "mlp": False, "layer_norm": False, "dtype": "float64"}
    model = interp.build_model(3, 16, positions="relative-keys-values", init_std=0.5, **options)
    tables, layer = probes.token_tables(model, IID, (0, 1)), model.blocks[0].attn
    queries, writes = model.W_E @ layer.W_Q[1] / 8**0.5, layer.W_O[1] @ model.W_U
    values = model.W_E @ layer.W_V[1]
    for frame, expected in [
        (tables.qk.query("lag == 0"), queries @ (model.W_E @ layer.W_K[1]).T),
        (tables.qk_relative, queries @ layer.W_rel_K[:, 1].T),
        (tables.ov, (values - values.mean(0)) @ writes),
        (tables.ov_relative, layer.W_rel_V[:, 1] @ writes),
    ]:
        np.testing.assert_allclose(frame["value"], centred(expected), atol=1e-9)


def test_an_induction_heads_tables_are_diagonal_in_any_basis():
    tables = probes.token_tables(*built("rotated", states=3), "1.0")
    by_lag = tables.qk.set_index("lag")
    np.testing.assert_allclose(by_lag.loc[1, "value"], centred(40 * torch.eye(3)), atol=1e-6)
    assert by_lag.loc[2, "value"].abs().max() < 2
    assert ((tables.ov["value"] > 0) == (tables.ov["attended"] == tables.ov["output"])).all()


@pytest.mark.parametrize("name", ["counter", "rotated"])
def test_composition_finds_the_key_edge_alone(name):
    frame = probes.composition(built(name, states=3)[0]).to_frame()
    assert frame.query("above_chance")["edge"].tolist() == ["head 0.0 -> head 1.0 k"]


def test_composition_matches_transformer_lens_and_its_baseline_is_calibrated():
    model = stock_model(d_model=32, n_heads=12, normalization_type=None)
    result = probes.composition(model)
    for channel in "qkv":
        expected = model.all_composition_scores(channel.upper())[0, 3, 1, 5].item()
        assert result[f"head 0.3 -> head 1.5 {channel}"].score == pytest.approx(expected, rel=1e-4)
    assert 0.005 < result.to_frame()["above_chance"].mean() < 0.06


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"normalization_type": None},
        {"normalization_type": "RMS"},
        {"normalization_type": "LNPre", "attn_only": True},
        {"positional_embedding_type": "shortformer", "parallel_attn_mlp": True},
    ],
    ids=str,
)
def test_attribution_and_the_lens_add_up_to_the_real_logits(options):
    model = stock_model(d_vocab=3, **options)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    total = sum(probes.attribution(model, IID).logits.values())
    torch.testing.assert_close(total.float(), model(IID.tokens), atol=1e-4, rtol=0)
    assert probes.logit_lens(model, IID).stages["layer 1"] == probes.strategy(model, IID)


@pytest.mark.parametrize("name", ["counter", "constant-depth"])
def test_only_the_last_mlp_of_a_counter_writes_to_the_logits(name):
    model, batch = built(name)
    support = probes.attribution(model, batch).support
    last = model.cfg.n_layers - 1
    assert [part for part, each in support.items() if abs(each.value) > 1e-6] == [f"mlp {last}"]
    stages = probes.logit_lens(model, batch).to_frame()["closest"].tolist()
    assert stages == ["uniform"] * (last + 1) + ["bigram"]


def test_attribution_refuses_a_stream_that_is_not_a_sum():
    model = stock_model(d_vocab=3)
    with probes.ablated(model, "skip 1", IID), pytest.raises(probes.InputError, match="not a sum"):
        probes.attribution(model, IID)


@pytest.mark.parametrize("name", ["rotated", "constant-depth"])
def test_decoding_finds_what_was_written_and_the_control_nothing(name):
    model, batch = built(name, states=3)
    result, last = probes.decoding(model, batch), f"layer {model.cfg.n_layers - 1}"
    assert result[last, "lag 1"].score.low > 0.999
    assert result[last, "bayes"].score.low > 0.999
    assert result["embedding", "lag 1"].score.high < 0.02
    assert result["embedding", "bayes"].score.high < 0.2
    assert result.to_frame()["control"].max() < 0.05


def test_counting_and_copying_are_at_the_ends_of_their_scales(bundled, batch):
    counts, copies = (probes.counting(*built(name))[1, 0] for name in ("counter", "latest-match"))
    assert (counts.evenness.value, counts.recency.value) == pytest.approx((1, 0), abs=1e-6)
    assert (copies.evenness.value, copies.recency.value) == pytest.approx((0, 1), abs=1e-3)
    assert probes.counting(bundled.model(), batch)[1, 0].mechanism == "counts"
    assert probes.counting(bundled.model(0), batch).to_frame().empty


@pytest.mark.parametrize(("sign", "mechanism"), [(1, "selects"), (-1, "suppresses")])
def test_a_head_that_takes_the_first_match_neither_counts_nor_copies(sign, mechanism):
    model = with_pattern(lambda t: (m := matching(t, [1])) * (m.cumsum(-1) == 1), length=32)
    layer = model.blocks[0].attn
    with torch.no_grad():
        model.W_E[:] = 50 * torch.eye(2, 4)
        layer.W_V[0], layer.W_O[0], model.W_U[:] = (
            torch.eye(4),
            sign * torch.eye(4),
            torch.eye(4, 2),
        )
    batch = interp.source("dirichlet").sample(8, 32, 0)
    assert probes.counting(model, batch)[0, 0].mechanism == mechanism
