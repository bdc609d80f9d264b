"""Every path gives the logits and the gradients of the hooked model."""

import os
import subprocess
import sys
from fractions import Fraction
from functools import partialmethod

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numba.core.errors import LoweringError

import interp
from interp.models.architecture import Architecture
from interp.training import use_compiled_attention
from interp.training.backends import choice
from interp.training.backends.choice import Backend, choose_backend
from interp.training.backends.cpu import backend, inference, tape
from interp.training.backends.cpu.panels import block_size
from interp.training.backends.cpu.program import Op
from interp.training.backends.weights import FlatWeights
from probes import InputError
from probes.core import compiled
from tests.interp.models.options import COMBINED, EACH
from tests.known import TINY, contents


def randomised(options, states=2, length=37, sharpness=1, seed=0):
    states = 2 if options.get("embedding") == "binary" else states
    model = interp.build_model(states, length, seed=seed, **options | {"init_std": 0.3})
    generator = torch.Generator().manual_seed(seed)
    for name, weight in model.named_parameters():
        # Biases and gains start at 0 and 1, where many mistakes would not show.
        if weight.requires_grad:
            weight.data += 0.2 * torch.randn(weight.shape, generator=generator)
        if name.endswith("W_Q"):
            weight.data *= sharpness
    return model, torch.randint(states, (1 + seed % 11, length + 1), generator=generator)


def outcome(model, name, tokens):
    path = Backend(name).open(FlatWeights(model))
    loss = path.backward(tokens)
    gradients = {
        key: torch.zeros_like(weight) if weight.grad is None else weight.grad.clone()
        for key, weight in model.named_parameters()
    }
    return {
        "loss": torch.tensor(loss, dtype=torch.float64),
        "logits": path.logits(tokens[:, :-1]),
        **gradients,
    }


def assert_paths_agree(model, tokens, tolerance):
    shape, expected = model.model_spec.architecture, outcome(model, "autograd", tokens)
    largest = max(each.abs().max() for key, each in expected.items() if "." in key and each.numel())
    for device in ("cpu", "cuda"):
        found = outcome(model, name := choose_backend(shape, device).name, tokens)
        for key, value in expected.items():
            if value.numel():
                # Some gradients are zero but for rounding, such as that of the keys' bias.
                scale = max(value.abs().max(), 0.02 * largest).item()
                assert (found[key] - value).abs().max() <= tolerance * scale, (name, key)


@pytest.mark.slow
@pytest.mark.parametrize("options", EACH, ids=str)
def test_each_option_in_its_own_precision(options):
    model, tokens = randomised(options, states=3, seed=2)
    assert choose_backend(model.model_spec.architecture, "cpu").name == "cpu"
    assert_paths_agree(model, tokens, 1e-4)


@pytest.mark.slow
@settings(max_examples=120)
@given(
    COMBINED,
    st.sampled_from([{}, {"width": 19, "head_width": 18}, {"width": 33, "mlp_width": 5}]),
    st.integers(2, 19),
    st.sampled_from([2, 3, 7, 15, 16, 17, 31, 33, 50, 131]),
    st.sampled_from([1, 30, 1000]),
    st.integers(0, 1000),
)
def test_combinations_with_odd_sizes_and_large_scores(
    options, sizes, states, length, sharpness, seed
):
    options = options | sizes | {"dtype": "float64", "activation": "relu"}
    assert_paths_agree(*randomised(options, states, length, sharpness, seed), 1e-7)


@pytest.mark.slow
@given(COMBINED, st.integers(2, 70), st.sampled_from([1, 10, 100]), st.integers(0, 1000))
def test_float32_is_as_near_the_exact_answer_as_the_hooked_model_is(
    options, length, sharpness, seed
):
    model, tokens = randomised(options | {"width": 13}, 3, length, sharpness, seed)
    exact, _ = randomised(options | {"width": 13, "dtype": "float64"}, 3, length, sharpness, seed)
    exact.load_state_dict(model.state_dict())
    truth = outcome(exact, "autograd", tokens)

    def error(name):
        found = outcome(model, name, tokens)
        return torch.cat(
            [(found[key] - truth[key]).flatten() for key in truth if "." in key]
        ).norm()

    size = torch.cat([truth[key].flatten() for key in truth if "." in key]).norm()
    assert error("cpu") <= 10 * error("autograd") + 1e-5 * size


@pytest.mark.slow
@pytest.mark.parametrize("options", [EACH[3], *EACH[16:18], *EACH[20:23]], ids=str)
@pytest.mark.parametrize(("kept", "batch"), [(0, None), (0, 1), (2**21, 1)])
def test_scores_computed_again_and_sequences_divided(options, kept, batch, monkeypatch):
    monkeypatch.setattr(tape, "_KEPT_SCORES", kept)
    monkeypatch.setattr(backend, "_SHORTEST_DIVIDED", 2)
    monkeypatch.setattr(Backend, "open", partialmethod(Backend.open, batch=batch))
    for length in (20, 83):
        assert_paths_agree(*randomised(options, length=length, seed=2), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("window", [None, 70])
@pytest.mark.parametrize("batch", [None, 1])
def test_a_first_layers_tables_and_tall_panels_on_a_long_sequence(window, batch, monkeypatch):
    options = {"width": 32, "positions": "relative-keys-values", "window": window}
    model, tokens = randomised(options | {"dtype": "float64"}, states=5, length=531)
    stages = Backend("cpu").open(FlatWeights(model))._tape.stages
    assert {Op.ATTEND_TOKENS, Op.ATTEND} <= set(stages[0][0][0])
    assert block_size(531, 32) > block_size(131, 32)
    monkeypatch.setattr(Backend, "open", partialmethod(Backend.open, batch=batch))
    assert_paths_agree(model, tokens, 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("options", EACH, ids=str)
def test_passes_without_gradients_give_what_transformer_lens_gives(options):
    model, tokens = randomised(options, states=3, length=70, seed=2)
    expected, cache = model.run_with_cache(tokens[:, :-1])
    for is_compiled in (False, True):
        if is_compiled:
            use_compiled_attention(model)
        with torch.no_grad():
            assert (model(tokens[:, :-1]) - expected).abs().max() < 1e-4 * expected.abs().max()
            for kind in ("pattern", "scores", "scale", "_z", "resid_mid", "rot_k"):
                names = [name for name in cache if name.endswith(kind)]
                _, found = model.run_with_cache(tokens[:, :-1], names_filter=names)
                for name in names:
                    size = float(cache[name].nan_to_num(neginf=0).norm())
                    torch.testing.assert_close(found[name], cache[name], atol=1e-5 * size, rtol=0)


def test_if_numba_cannot_compile_training_and_reports_say_so_and_go_on(
    tiny_run, tmp_path, monkeypatch, caplog
):
    def fail(*_):
        raise LoweringError("no such instruction")

    monkeypatch.setattr(backend, "replay", fail)
    monkeypatch.setattr(inference, "_attend_each", fail)
    monkeypatch.setattr(choice, "_compiled_attention", choice._compiled_attention.__wrapped__)
    run = interp.train(TINY, tmp_path / "slow", progress=False)
    assert run.metrics["loss"].tolist() == pytest.approx(tiny_run.metrics["loss"].tolist(), 1e-4)
    assert interp.timeline(run).steps == tuple(run.steps)
    assert "no such instruction): training the hooked model" in caplog.text
    assert "probing with torch's attention" in caplog.text


def test_a_loop_that_numba_cannot_compile_runs_in_python(caplog):
    assert compiled(lambda text: Fraction(text))("1/3") == Fraction(1, 3)
    assert "running <lambda> in Python" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [{"batch": 70, "length": 100}, {"batch": 1, "length": 600}])
def test_the_run_does_not_depend_on_the_number_of_threads(overrides, tmp_path):
    threads = torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            interp.train(TINY, tmp_path / str(count), overrides=overrides, progress=False)
    finally:
        torch.set_num_threads(threads)
    assert contents(tmp_path / "1") == contents(tmp_path / "3")


def test_tuned_and_hooked_training_reach_the_same_weights(tmp_path):
    tuned, hooked = (
        interp.train(
            TINY, tmp_path / str(on), overrides={"tuned": on, "dtype": "float64"}, progress=False
        )
        for on in (True, False)
    )
    torch.testing.assert_close(tuned.model().state_dict(), hooked.model().state_dict())
    assert not torch.equal(tuned.model().W_E, tuned.model(0).W_E)


def test_a_fallback_says_so(tmp_path, caplog):
    interp.train(TINY, tmp_path / "a", progress=False)
    assert not caplog.text
    interp.train(
        TINY, tmp_path / "b", overrides={"activation": "gelu", "dtype": "float64"}, progress=False
    )
    assert "lacks GELU in float64" in caplog.text
    on_gpu = choose_backend(Architecture(positions="relative-keys-values"), "cuda")
    assert (on_gpu.name, "relative values" in on_gpu.fallback) == ("autograd", True)


@pytest.mark.parametrize("tokens", [[[0, 2, 1]], [[0, 1, -1]], [[0] * 9]])
def test_the_kernels_never_see_a_token_out_of_range(tokens):
    with pytest.raises(InputError, match="3 tokens from 0 to 1"):
        Backend("cpu").open(FlatWeights(interp.build_model(2, 2))).backward(torch.tensor(tokens))


@pytest.mark.slow
def test_the_kernels_are_right_on_a_processor_with_no_special_instructions():
    check = (
        "from tests.interp.training.test_backends import *;"
        "from interp.training.backends.cpu import vectors;"
        "assert vectors.VECTOR_BYTES == 32;"
        "options = {'width': 11, 'positions': 'relative-keys-values', 'activation': 'gelu'};"
        "assert_paths_agree(*randomised(options), 1e-4)"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert subprocess.run([sys.executable, "-c", check], env=environment).returncode == 0
