import pytest

import interp
import probes
from probes.mechanism import circuits as search
from tests.known import built


def test_the_trained_circuit_is_the_key_edge(bundled, batch):
    found = probes.circuit(bundled.model(), batch)
    assert found.heads == ((0, 0), (1, 0))
    assert [str(edge) for edge in found.edges] == ["head 0.0 -> head 1.0 k"]
    assert found.faithful
    assert found.strategy.closest == "bigram"
    assert all(kl.low > found.tolerance for kl in found.without.values())


def test_a_tighter_tolerance_keeps_more(bundled, batch):
    found = probes.circuit(bundled.model(), batch, tolerance=0.05)
    assert len(found.edges) > 1
    assert found.faithfulness.value < 0.05 * found.empty.value


def test_an_untrained_model_has_an_empty_circuit(bundled, batch):
    found = probes.circuit(bundled.model(0), batch)
    assert (found.heads, found.edges, found.to_frame().empty) == ((), (), True)


@pytest.mark.parametrize("method", ["mean", "zero", "resample"])
def test_redundant_heads_matter_only_together(method):
    model, batch = built("redundant", states=3)
    assert probes.ablation(model, ["1.0", "1.1"], batch, method=method).changes_strategy
    if method == "mean":
        assert not any(probes.ablation(model, h, batch).changes_strategy for h in ("1.0", "1.1"))


@pytest.mark.parametrize("method", ["mean", "zero", "resample"])
@pytest.mark.parametrize(("part", "matters"), [("skip 0", True), ("mlp 0", True), ("0.0", False)])
def test_any_part_can_be_ablated_by_any_method(part, matters, method):
    model, batch = built("kernel", source="binary:p=0.1,q=0.1")
    result = probes.ablation(model, part, batch, method=method)
    assert (result.loss_increase.low > 0.05) == matters
    assert result.changes_strategy == matters


def test_a_report_goes_on_without_a_search_that_is_too_large(bundled, monkeypatch):
    monkeypatch.setattr(search, "MAX_EDGES", 2)
    report = interp.report.build(bundled.model(), bundled.source, length=100, sequences=16)
    assert report.findings["circuit"] is None
    assert "3 edges" in report.findings["assumptions"][0]
    assert "The circuit is left out. The heads that matter" in report.html
