"""Work that is shared or left out: the results stay, and the passes are counted."""

from collections import Counter
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch

import interp
import probes
from probes.causal import Ablator, nodes_of
from probes.causal.ablation import ablate_each
from probes.causal.omissions import divergences_without
from probes.causal.subgraphs import Subgraph, SubgraphRunner
from probes.heads.token_tables import output_effects, token_means
from probes.models import Part, callables, decomposable_for
from probes.models.lens import LensModel
from tests.known import stock_model

BATCH = interp.source("dirichlet:states=2").sample(12, 15, 0)
LAYERS = 3
POST_NORMS = {"use_normalization_before_and_after": True, "normalization_type": "RMS"}


def probed(bos=None, **changes):
    network = stock_model(n_layers=LAYERS, d_vocab=3, **changes)
    return network, decomposable_for(probes.Adapter(network, [0, 1], bos), BATCH)


def tokens_through(modules):
    """Count each module's tokens. A hook would switch the savings off."""
    counts = Counter()
    for index, module in enumerate(modules):

        def forward(x, *more, index=index, own=module.forward, **named):
            counts[index] += x.shape[0] * x.shape[1]
            return own(x, *more, **named)

        module.forward = forward
    return counts


def runner_of(model):
    intact = model.log_probs(BATCH.tokens)
    return SubgraphRunner(model, BATCH, intact, Ablator(model, BATCH, nodes_of(model)))


@pytest.mark.parametrize("bos", [None, 2])
@pytest.mark.parametrize("parallel", [False, True])
def test_a_cut_mlp_runs_only_where_it_is_read(bos, parallel, monkeypatch):
    network, model = probed(bos, parallel_attn_mlp=parallel)
    monkeypatch.setattr(callables, "CHUNK_CELLS", 1)
    monkeypatch.setattr(model, "_fewest_tokens_a_pass", 5 * BATCH.length)
    runner = runner_of(model)
    gates = torch.zeros(len(BATCH), len(runner.nodes))
    gates[:, runner.nodes.index(Part("mlp", 0))] = 1
    gates[[0, 5, 6, 11], runner.nodes.index(Part("mlp", 1))] = 1
    gates[:, runner.nodes.index(Part("mlp", 2))] = 0.5

    def results():
        (alone,) = runner.ablator.each_cut([[Part("mlp", 1)]])
        return model.log_probs(BATCH.tokens, runner.node_hooks(gates)), alone

    spared = results()
    counts = tokens_through(block.mlp for block in network.blocks)
    runner.divergence_under(gates)
    starts = 0 if bos is None else 1
    assert counts[0] == 12 * starts
    assert counts[1] == 12 * starts + 8 * (15 + starts)
    assert counts[2] == 12 * (15 + starts)
    monkeypatch.setattr("probes.models.lens.sparing_cut_mlps", lambda *_: nullcontext())
    torch.testing.assert_close(spared, results(), rtol=0, atol=1e-6)


def test_a_users_hook_still_sees_what_a_cut_mlp_writes():
    network, model = probed()
    runner, seen = runner_of(model), []
    network.add_perma_hook("blocks.0.hook_mlp_out", lambda value, hook: seen.append(value.clone()))
    runner.divergence(Subgraph())
    assert seen[-1].std(0).max() > 0.01


def test_the_whole_graph_and_known_subgraphs_take_no_pass():
    network, model = probed()
    runner = runner_of(model)
    empty = runner.divergence(Subgraph())
    alone = runner_of(probed()[1]).first(4).divergence(Subgraph())
    counts = tokens_through(network.blocks)
    few = runner.first(4)
    assert few.divergence(Subgraph()) == pytest.approx(alone, abs=1e-6)
    assert few.divergence(Subgraph().adding(runner.nodes)).max() < 1e-12 < empty.min()
    assert not counts


@pytest.mark.parametrize("changes", [{}, {"bos": 2}, {"parallel_attn_mlp": True}, POST_NORMS])
def test_a_circuit_less_a_member_starts_at_that_members_layer(changes, monkeypatch):
    network, model = probed(**changes)
    monkeypatch.setattr(callables, "CHUNK_CELLS", 1)
    monkeypatch.setattr(model, "_fewest_tokens_a_pass", 6 * BATCH.length)
    runner = runner_of(model)
    whole = Subgraph().adding(runner.nodes).without([Part("head", 0, 1), Part("mlp", 1)])
    kept = whole.without(whole.edges[::3])
    members = [*kept.edges[::-5], *kept.nodes]
    alone = [runner.divergence(kept.without([member])) for member in members]
    counts = tokens_through(network.blocks)
    found = divergences_without(runner, kept, members)
    assert list(found) == members
    np.testing.assert_allclose([*found.values()], alone, rtol=1e-4, atol=1e-8)
    # The circuit, the intact model, and the circuit less each of the first layer's two nodes.
    assert counts[0] == 4 * len(BATCH) * (BATCH.length + ("bos" in changes))


def test_cuts_in_any_order_run_the_intact_layers_once():
    network, model = probed()
    groups = [[Part("head", layer, 0)] for layer in (2, 1, 2, 0, 1)]
    alone = [probes.ablation(model, group, BATCH).to_frame() for group in groups]
    counts = tokens_through(network.blocks)
    found = [each.to_frame() for each in ablate_each(model, BATCH, groups)]
    pd.testing.assert_frame_equal(pd.concat(found), pd.concat(alone))
    assert [counts[layer] / BATCH.tokens.numel() for layer in range(LAYERS)] == [2, 4, 5]


def test_output_effects_start_at_the_head_and_are_measured_once():
    network, model = probed()
    head = probes.core.Head(2, 1)
    values = token_means(model, BATCH.tokens, 2, head, [("v", 0)])[0].pooled

    def logits(value):
        def write(z, hook):
            z[:, -1, 1] = torch.from_numpy(value)

        hooks = [("blocks.2.attn.hook_z", write)]
        last = network.run_with_hooks(BATCH.tokens, fwd_hooks=hooks)[:, -1, :2].detach()
        return (last - last.mean(-1, keepdim=True)).numpy()

    for base, option in (values, values[::-1]):
        found = output_effects(model, BATCH.tokens, head, base, option[None])
        assert found[:, 0] == pytest.approx(logits(option) - logits(base), abs=1e-5)
    counts = tokens_through(network.blocks)
    for _ in range(2):
        output_effects(model, BATCH.tokens, head, values.mean(0), values)
    assert [counts[layer] / BATCH.tokens.numel() for layer in range(LAYERS)] == [1, 1, 3]


@pytest.mark.slow
def test_a_report_runs_its_batch_once_for_the_loss_and_the_means(monkeypatch):
    chunks, whole = LensModel.chunks, []

    def counted(self, tokens, *more, **named):
        whole.append(len(tokens) == 50)
        return chunks(self, tokens, *more, **named)

    monkeypatch.setattr(LensModel, "chunks", counted)
    model = interp.load().model()
    report = interp.report.build(model, "dirichlet:states=3", sequences=50, only="circuit")
    assert len(report.findings["circuit"]["heads"]) == 2
    assert sum(whole) == 1
