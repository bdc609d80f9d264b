"""transformers models that were trained on a chain, and so have no tokenizer."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

import interp
import probes
from interp.cli.report import app
from probes import InputError
from tests.interp.importers.originals import tokens_of
from tests.known import transformers_model

SOURCE = "dirichlet:states=3"
TOKENS = tokens_of(3, 24)
WINDOW = {"use_sliding_window": True, "sliding_window": 18, "max_window_layers": 0}


def assert_predicts_as(model, original, tokens=TOKENS):
    expected = original(tokens).logits.double().log_softmax(-1)
    torch.testing.assert_close(model.log_probs(tokens), expected, rtol=0, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [("gpt2", {}), ("llama", {}), ("qwen2", WINDOW), ("gemma", {}), ("olmo", {})],
)
def test_a_folder_has_the_originals_predictions_and_its_heads(kind, options, tmp_path):
    (original := transformers_model(kind, **options)).save_pretrained(tmp_path)
    for name in (tmp_path, f"hf:{tmp_path}"):
        run = interp.load(name, source=SOURCE)
        assert (run.states, run.length) == (3, 24)
        assert_predicts_as(run.model(), original)
    assert "no BOS token" in str(run.assumptions)
    assert len(probes.induction(run.model(), run.source.sample(8, 24, 0)).heads) == 4


@pytest.mark.slow
def test_tokens_are_ids_on_the_command_line(tmp_path):
    (original := transformers_model(vocab_size=6)).save_pretrained(tmp_path / "model")
    options = ["--tokens", "4,0,2", "--source", SOURCE, "--sequences", "4", "--length", "8"]
    command = [str(tmp_path / "model"), *options, "-o", str(tmp_path / "page.html")]
    assert "token ids 4, 0, 2" in CliRunner().invoke(app, command).stderr
    expected = original(torch.tensor([4, 0, 2])[TOKENS]).logits[..., [4, 0, 2]].double()
    found = interp.load(tmp_path / "model", tokens=["4", "0", "2"]).model().log_probs(TOKENS)
    torch.testing.assert_close(found, expected.log_softmax(-1), rtol=0, atol=2e-5)
    for tokens, message in [(["A", "B"], "no tokenizer"), ([0, 6], "are 0 to 5")]:
        with pytest.raises(InputError, match=message):
            interp.load(tmp_path / "model", tokens=tokens)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_trainers_folders_are_one_series(tmp_path):
    from transformers import Trainer, TrainingArguments

    model, rows = transformers_model(), [{"input_ids": row, "labels": row} for row in TOKENS]
    options = {"max_steps": 10, "save_steps": 2, "use_cpu": True, "disable_tqdm": True}
    trainer = Trainer(model, TrainingArguments(tmp_path, **options), train_dataset=rows)
    trainer.train()
    trainer.save_model()
    run = interp.load(tmp_path, source=SOURCE)
    assert run.steps == [2, 4, 6, 8, 10]
    assert_predicts_as(run.model(), model.eval())
    assert_predicts_as(run.model(2), type(model).from_pretrained(tmp_path / "checkpoint-2"))
    assert interp.load(tmp_path / "checkpoint-4").steps == [4]
    assert interp.timeline(run, run.source.sample(4, 8, 0)).to_frame()["step"].nunique() == 5


def test_a_conversion_is_checked_at_the_length_that_is_probed(tmp_path):
    # Past its original context this model changes its rotation, which the conversion does not.
    factors = {"short_factor": [1.0] * 4, "long_factor": [8.0] * 4, "attention_factor": 1.0}
    rope = {"rope_type": "longrope", "rope_theta": 100.0, "factor": 1.5, **factors}
    rope["original_max_position_embeddings"] = 16
    (original := transformers_model("llama", rope_parameters=rope)).save_pretrained(tmp_path)
    short, long = (interp.load(tmp_path, length=length).model() for length in (12, 24))
    assert [type(each.model).__name__ for each in (short, long)] == [
        "HookedTransformer",
        "LlamaForCausalLM",
    ]
    assert_predicts_as(short, original, TOKENS[:, :16])
    assert_predicts_as(long, original)
    with pytest.raises(InputError, match=r"right at length 16 but not at 24.*length=24"):
        short.log_probs(TOKENS)


def test_a_missing_weight_is_not_made_up(tmp_path):
    transformers_model().save_pretrained(tmp_path)
    weights = {k: w.clone() for k, w in load_file(tmp_path / "model.safetensors").items()}
    del weights["transformer.h.1.mlp.c_fc.weight"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"lacks the weights transformer.h.1.mlp.c_fc.weight"):
        interp.load(tmp_path).model()
