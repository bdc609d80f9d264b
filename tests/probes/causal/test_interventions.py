from functools import partial

import pytest
import torch

import interp
import probes
from probes.models import callables
from tests.known import stock_model

BATCH = interp.source("dirichlet:states=2").sample(24, 16, 0)
PROBES = [
    probes.strategy,
    probes.reliance,
    probes.induction,
    probes.circuit,
    probes.patching,
    probes.counting,
    probes.attribution,
    probes.logit_lens,
    probes.decoding,
    probes.closed_form,
    partial(probes.landscape, iterations=3),
    partial(probes.token_tables, head="1.0"),
]


def cached(model, parts, method="mean"):
    with probes.ablated(model, parts, BATCH, method), torch.no_grad():
        return model.run_with_cache(BATCH.tokens)[1]


def test_only_the_named_head_becomes_its_mean():
    model = stock_model()
    intact, cut = cached(model, [])["z", 1], cached(model, (1, 0))["z", 1]
    torch.testing.assert_close(cut[:, :, 0], intact[:, :, 0].mean(0).expand(24, -1, -1))
    assert torch.equal(cut[:, :, 1], intact[:, :, 1])


@pytest.mark.parametrize("options", [{}, {"attn_only": True}, {"parallel_attn_mlp": True}])
def test_cutting_the_skip_path_leaves_what_attention_reads(options):
    model = stock_model(**options)
    intact, cut = cached(model, []), cached(model, "skip 0")
    expected = intact["resid_pre", 0].mean(0) + intact["attn_out", 0]
    if "parallel_attn_mlp" in options:
        expected += intact["mlp_out", 0]
    torch.testing.assert_close(cut["resid_post" if options else "resid_mid", 0], expected)


def test_cuts_nest_in_either_order():
    model = stock_model()
    for outer, inner in [("skip 0", "attention 0"), ("attention 0", "skip 0")]:
        with probes.ablated(model, outer, BATCH):
            assert cached(model, inner)["resid_mid", 0].std(0).max() < 1e-6


def test_resampling_takes_another_sequence_however_the_batch_is_chunked(monkeypatch):
    model = stock_model()
    intact, cut = cached(model, [])["mlp_out", 0], cached(model, "mlp 0", "resample")["mlp_out", 0]
    same = (cut[:, None] - intact).abs().amax((2, 3)) < 1e-6
    assert same.any(1).all()
    assert not same.diagonal().any()
    with probes.ablated(model, "mlp 0", BATCH, "resample"):
        whole = probes.strategy(model, BATCH).loss.value
        monkeypatch.setattr(callables, "CHUNK_CELLS", 1)
        assert probes.strategy(model, BATCH).loss.value == pytest.approx(whole, abs=1e-6)


@pytest.mark.parametrize("part", ["2.0", (0, 5), "mlp 0", "heads", 3])
def test_a_part_that_is_not_there_is_refused(part):
    with pytest.raises(probes.InputError, match=r"There is no|names no part"):
        cached(stock_model(attn_only=True), part)


@pytest.mark.slow
@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("probe", PROBES)
def test_a_probe_leaves_everything_as_it_found_it(probe, fails):
    model, calls = stock_model(), []

    def users_hook(value, hook):
        calls.append(1)
        if fails:
            raise RuntimeError("mine")

    def state():
        return (
            {name: len(point.fwd_hooks) for name, point in model.hook_dict.items()},
            [module.training for module in model.modules()],
            [weight.tolist() for weight in model.parameters()],
            torch.get_rng_state().tolist(),
            torch.is_grad_enabled(),
            model.cfg.use_split_qkv_input,
        )

    model.add_hook("blocks.1.hook_resid_post", users_hook)
    model.blocks[0].eval()
    before = state()
    if fails:
        with pytest.raises(RuntimeError, match="mine"):
            probe(model, BATCH)
    else:
        probe(model, BATCH)
    assert calls
    assert state() == before


@pytest.mark.parametrize("probe", PROBES)
def test_a_model_that_does_not_suit_the_batch_is_refused(probe):
    diverged = stock_model()
    diverged.blocks[0].attn.W_Q.data[0, 0, 0] = torch.nan
    for model, message in [
        (stock_model(d_vocab=3), "does not fit"),
        (stock_model(n_ctx=8), "context is 8"),
        (stock_model(attention_dir="bidirectional"), "not causal"),
        (diverged, "W_Q holds NaN"),
    ]:
        with pytest.raises(probes.InputError, match=message):
            probe(model, BATCH)


@pytest.mark.slow
def test_an_adapter_maps_states_and_hides_the_bos_position():
    model = stock_model(d_vocab=7, n_ctx=17)
    mapped = probes.Adapter(model, token_ids=[5, 2], bos=6)
    ids = torch.cat([torch.full((24, 1), 6), torch.tensor([5, 2])[BATCH.tokens]], dim=1)
    expected = model(ids)[:, 1:, [5, 2]].double().log_softmax(-1)
    torch.testing.assert_close(mapped.log_probs(BATCH.tokens), expected, atol=1e-5, rtol=0)
    assert len(probes.induction(mapped, BATCH)[0, 0].lags.attention) == 16
    for probe in PROBES:
        assert isinstance(probe(mapped, BATCH), probes.Result)
    with probes.ablated(mapped, ["skip 1", "attention 1"], BATCH):
        assert mapped.log_probs(BATCH.tokens).std(0).max() < 1e-5
