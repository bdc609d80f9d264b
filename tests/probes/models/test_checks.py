"""Models that run without an error, and would give wrong numbers if they were taken on trust."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import interp
import probes
from probes import InputError
from tests.known import Recurrent, stock_model, transformers_model

SOURCE = interp.source("chain:states=3")
BATCH = SOURCE.sample(64, 16, 1)
LOGITS = torch.tensor(SOURCE.matrix).float().log()


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def is_the_kernel(model):
    return probes.strategy(model, BATCH).kl["kernel"].value < 1e-9


@pytest.mark.parametrize(
    "blur",
    [
        lambda law: law,
        lambda law: law.bfloat16().float(),
        lambda law: law.half(),
        lambda law: law + 1e-5,
        lambda law: law + 0.04,
        lambda law: law - 1e-3,
        lambda law: law.clamp(0.05, 0.95),
        lambda law: law.round(decimals=2),
        lambda law: 0.98 * law,
    ],
)
def test_nearly_normalised_probabilities_are_refused(blur):
    with pytest.raises(InputError, match="returns probabilities"):
        probes.strategy(lambda tokens: blur(LOGITS[tokens].softmax(-1)), BATCH)


def test_a_softmax_in_a_hooked_transformer_is_refused():
    model = stock_model(d_vocab=3)
    model.unembed.register_forward_hook(lambda _, __, logits: logits.softmax(-1))
    with pytest.raises(InputError, match="returns probabilities"):
        probes.strategy(model, BATCH)


def test_logits_may_be_positive_or_sum_to_one():
    assert is_the_kernel(lambda tokens: (LOGITS.double() + 20)[tokens])
    assert is_the_kernel(lambda tokens: (LOGITS - LOGITS.mean(1, keepdim=True) + 1 / 3)[tokens])
    table = torch.tensor([[0.2, 0.3, 0.5], [0.9, 0.8, 0.1], [0.1, 0.1, 0.1]])
    found = probes.Adapter(lambda tokens: table[tokens]).log_probs(BATCH.tokens)
    torch.testing.assert_close(found, table.double().log_softmax(-1)[BATCH.tokens])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("token_ids", [None, [0, 1, 2]])
@pytest.mark.parametrize(
    "look_up",
    [
        lambda table, tokens: table[tokens],
        lambda table, tokens: nn.functional.embedding(tokens, table),
        lambda table, tokens: nn.functional.one_hot(tokens, 3).float() @ table,
    ],
)
def test_the_logits_are_told_from_hidden_states(order, token_ids, look_up):
    def model(tokens):
        return (look_up(noise(3, 8), tokens), look_up(LOGITS, tokens))[::order]

    assert is_the_kernel(probes.Adapter(model, token_ids))


@pytest.mark.parametrize(
    "model",
    [
        lambda tokens: (noise(3, 3)[tokens], LOGITS[tokens]),
        lambda tokens: (noise(3, 2)[tokens], LOGITS[tokens]),
        lambda tokens: (LOGITS[tokens].softmax(-1), LOGITS[tokens]),
        # The hidden states are as wide as the states, and the logits have a BOS token too.
        lambda tokens: (noise(4, 3)[tokens], noise(4, 4)[tokens]),
        # The model reads a BOS token but never predicts it.
        lambda tokens: (noise(4, 4)[tokens], noise(4, 3)[tokens]),
    ],
)
def test_a_tuple_that_can_be_read_two_ways_is_refused(model):
    with pytest.raises(InputError, match="ambiguous"):
        probes.strategy(model, BATCH)


@pytest.mark.parametrize(
    "by_row",
    [
        lambda count: noise(500, 1, 3)[:count],
        lambda count: 1e-2 * noise(500, 1, 3)[:count],
        lambda count: noise(3) * (torch.arange(count) >= 48)[:, None, None],
        lambda count: noise(3) * (torch.arange(count) == 0)[:, None, None],
        lambda count: noise(3) * count / 16,
    ],
)
def test_a_dependence_on_the_row_is_refused(by_row):
    with pytest.raises(InputError, match="its row in the batch"):
        probes.strategy(lambda tokens: LOGITS[tokens] + by_row(len(tokens)), BATCH)


def lstm():
    model = Recurrent()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model.gru = nn.LSTM(8, 8, num_layers=2, dropout=0.5, batch_first=True)
    return model


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("build", [lstm, transformers_model, lambda: stock_model(d_vocab=3)])
def test_stock_models_pass_even_where_a_function_hides_their_precision(build, dtype):
    model = build().to(dtype).eval()

    def hidden(tokens):
        output = model(tokens)
        return getattr(output, "logits", output).float()

    bare, wrapped = (probes.strategy(each, BATCH).loss.value for each in (model, hidden))
    assert wrapped == pytest.approx(bare, abs=1e-3)


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature, self.frozen = 3.0, nn.Dropout().eval()

    def train(self, mode=True):
        self.temperature = 3.0 if mode else 1.0
        return super().train(mode)

    def forward(self, tokens):
        return LOGITS[tokens] / self.temperature


@pytest.mark.parametrize("is_outer_training", [True, False])
def test_a_module_is_switched_by_its_own_train_and_put_back(is_outer_training):
    model = nn.Sequential(inner := Tempered())
    model.training = is_outer_training
    assert is_the_kernel(model)
    assert (model.training, inner.training) == (is_outer_training, True)
    assert (inner.temperature, inner.frozen.training) == (3.0, False)


def test_a_training_loop_that_is_named_train_is_never_run():
    class Looping(nn.Dropout):
        def train(self, steps=100):
            pytest.fail("It was trained.")

        def forward(self, tokens):
            return super().forward(LOGITS[tokens])

    model = Looping()
    assert is_the_kernel(model)
    assert model.training
    Looping.eval = lambda self: None
    with pytest.raises(InputError, match="takes no mode"):
        probes.strategy(model, BATCH)


def test_an_exported_module_which_has_no_modes_is_probed():
    shapes = [{0: torch.export.Dim.AUTO}]
    table = nn.Embedding.from_pretrained(LOGITS)
    assert is_the_kernel(
        torch.export.export(table, (BATCH.tokens,), None, dynamic_shapes=shapes).module()
    )


@pytest.mark.parametrize(
    "patch",
    [
        lambda stream, donor: donor.clone(),
        lambda stream, donor: stream + donor,
        lambda stream, donor: stream.copy_(donor),
        lambda stream, donor: stream.index_copy(0, torch.tensor([40]), donor[:1]),
        lambda stream, donor: donor[: len(stream)].clone(),
    ],
)
@pytest.mark.parametrize("probe", [probes.strategy, probes.induction])
def test_a_hook_that_patches_in_a_stored_batch_is_named(patch, probe):
    model, site = stock_model(d_vocab=3), "blocks.1.hook_resid_mid"
    donor = model.run_with_cache(BATCH.tokens)[1][site].roll(1, 0)
    with model.hooks([(site, lambda stream, hook: patch(stream, donor))]):
        assert model(BATCH.tokens).shape == (64, 16, 3)
        with pytest.raises(InputError, match="Probes run other batches"):
            probe(model, BATCH)


def test_a_hook_may_patch_every_row_alike():
    model = stock_model(d_vocab=3)
    model.add_hook("blocks.1.hook_resid_mid", lambda stream, hook: stream + noise(16, 8))
    expected = model(BATCH.tokens).double().log_softmax(-1)
    torch.testing.assert_close(probes.Adapter(model).log_probs(BATCH.tokens), expected)


_TF32 = """
import torch
from torch import backends
from probes.models.callables import _rounding

def is_loose():
    return _rounding([torch.zeros(1)], torch.device("cuda")) > 1e-3

assert not is_loose()
for holder in (backends, backends.cuda.matmul):
    holder.fp32_precision = "tf32"
    assert is_loose() and holder.fp32_precision == "tf32"
    holder.fp32_precision = "ieee"
    assert not is_loose()
backends.cuda.matmul.allow_tf32 = True
assert is_loose() and backends.cuda.matmul.allow_tf32
"""


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.9", reason="The new switch came with torch 2.9.")
def test_both_switches_for_tf32_widen_the_tolerance():
    # In a process of its own, since torch remembers which of the two switches was used.
    assert subprocess.run([sys.executable, "-c", _TF32], check=False).returncode == 0
