import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import interp
import probes
from interp.cli.commands import app
from interp.constructions import assemble, constant_depth, two_layers
from probes import InputError
from probes.core.references import add_alpha
from probes.core.scoring import divergence

COUNTERS = ["counter", "log-depth", "constant-depth", "two-head", "one-head"]


def worst_divergence(model, states, order):
    """Over typical sequences, near-periodic ones with many long matches, and constant ones."""
    length = model.cfg.n_ctx
    sources = [
        interp.source("dirichlet", states=states, order=max(order, 1), alpha=a) for a in (1, 0.1)
    ]
    constant = torch.arange(states)[:, None].expand(-1, length)
    tokens = torch.cat([*(source.sample(6, length, 0).tokens for source in sources), constant])
    law = add_alpha(tokens.numpy(), states, range(1, order + 1), 1.0)[:, 1:]
    with torch.no_grad():
        return divergence(torch.from_numpy(law), model(tokens).log_softmax(-1)).max()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("states", "order"), [*((2, k) for k in range(1, 9)), (5, 1), (5, 2), (5, 3)]
)
@pytest.mark.parametrize("name", COUNTERS)
def test_a_counter_is_the_add_one_predictor_at_every_position(name, states, order):
    model, _ = assemble(name, states=states, order=order)
    assert worst_divergence(model, states, order) < 1e-3
    assert worst_divergence(model, states, order - 1) > 1e-2


@pytest.mark.parametrize("states", [2, 5])
def test_unigram_is_the_add_one_predictor_at_every_position(states):
    assert worst_divergence(assemble("unigram", states=states)[0], states, 0) < 1e-3


@pytest.mark.parametrize(
    ("name", "order", "heads"),
    [
        ("counter", 5, (5, 1)),
        ("log-depth", 3, (1, 1, 1)),
        ("log-depth", 4, (1, 1, 1, 1)),
        ("log-depth", 8, (1, 1, 1, 1, 1)),
        ("constant-depth", 8, (1, 1, 1)),
        ("two-head", 8, (2, 1)),
        ("one-head", 8, (1, 0, 1)),
    ],
)
def test_each_has_the_depth_and_heads_of_its_theorem(name, order, heads):
    assert assemble(name, order=order)[0].model_spec.architecture.heads == heads


def test_constant_depth_refuses_just_where_precision_ends():
    limit = constant_depth.MAX_LAGS
    assert worst_divergence(assemble("constant-depth", order=limit)[0], 2, limit) < 1e-3
    beyond = constant_depth.constant_depth(2, range(1, limit + 2), 128)
    assert worst_divergence(beyond, 2, limit + 1) > 1e-3
    with pytest.raises(InputError, match=f"only up to order {limit}"):
        assemble("constant-depth", order=limit + 1)


@pytest.mark.parametrize("name", ["two-head", "one-head"])
def test_two_attention_layers_keep_one_size_up_to_their_limit(name):
    small, large = (assemble(name, order=order)[0] for order in (2, two_layers.MAX_ORDER))
    assert small.model_spec == large.model_spec
    assert worst_divergence(large, 2, two_layers.MAX_ORDER) < 1e-3


def test_constant_depth_matches_sparse_lags_past_its_highest_order():
    model, source = assemble("constant-depth", source="sparse:lags=[2,5,20]")
    assert probes.strategy(model, source.sample(8, 128, 0), positions="all").bayes_gap.high < 1e-5


@pytest.mark.slow
def test_wider_codes_give_a_better_counter_and_full_ones_an_exact_one():
    batch = interp.source("dirichlet:states=16").sample(8, 128, 0)
    models = [assemble("compressed", states=16, code_width=width)[0] for width in (4, 8, 12, 15)]
    gaps = [probes.strategy(model, batch).bayes_gap.value for model in models]
    assert gaps == sorted(gaps, reverse=True)
    assert worst_divergence(models[-1], 16, 1) < 1e-5 < gaps[-2]
    assert probes.induction(models[0], batch).best.gains[0].value > 0.95
    assert worst_divergence(assemble("compressed", states=5, order=2)[0], 5, 2) < 1e-5


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("spec", ["binary:p=0.2,q=0.3", "binary:p=0.9,q=0.6"])
def test_the_theorems_points_give_their_laws(spec, tied):
    chain, tokens = interp.source(spec), torch.tensor([0, 1, 1, 0])
    for name, law in [("kernel", chain.matrix[tokens]), ("stationary", [chain.stationary] * 4)]:
        model, _ = assemble(name, source=spec, tied=tied)
        np.testing.assert_allclose(model(tokens)[0].softmax(-1).detach(), law)


@pytest.mark.slow
def test_a_construction_is_stored_as_a_run_that_the_report_reads(tmp_path):
    flags = ["--states", "3", "--order", "2", "--length", "64", "--out", str(tmp_path)]
    assert CliRunner().invoke(app, ["construct", "constant-depth", *flags]).exit_code == 0
    report = interp.report.build(tmp_path, sequences=32)
    found = report.findings
    assert (found["strategy"]["closest"], found["heads"][2]["order"]) == ("trigram", 2)
    assert found["heads"][0]["lags"][1] == pytest.approx(0.75)
    assert {"from": "head 1.0", "to": "head 2.0", "input": "k"} in found["circuit"]["edges"]
    assert found["closed_form"]["weights"]["trigram"]["value"] > 0.98
    assert "Head 1.0 feeds the keys of head 2.0." in report.html
    with pytest.raises(InputError, match="different run"):
        interp.construct("counter", tmp_path)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("countr", {}, "Did you mean 'counter'"),
        ("kernel", {"states": 3}, "no choice of states"),
        ("kernel", {"source": "iid"}, "for a chain such as"),
        ("kernel", {"source": "binary:p=0,q=0.5"}, "strictly between"),
        ("one-head", {"order": 12}, "only up to order 11"),
        ("compressed", {"states": 8, "code_width": 8}, "from 2 to 7"),
        ("constant-depth", {"source": "iid"}, "such as sparse"),
        ("counter", {"order": 0}, "order = 0"),
        ("counter", {"order": 8, "length": 10}, "needs a length over 16"),
        ("counter", {"states": 1000}, "the limit is"),
    ],
)
def test_what_cannot_be_built_is_refused(name, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        interp.construct(name, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
