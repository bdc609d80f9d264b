"""A chain that its stationary law would cut short must say where it starts."""

import json
from itertools import product

import numpy as np
import pytest

import interp
from probes import InputError
from tests.known import TINY

A = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
E = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0.1, 0, 0.9]])
HIDDEN = f"hmm:transition={A.tolist()},emission={E.tolist()}"
CHAIN = f"chain:kernel={A.tolist()}"


@pytest.fixture(params=["hmm", "chain", "file", "text"])
def left_to_right(request, tmp_path):
    np.savetxt(tmp_path / "A.txt", A)
    (tmp_path / "lives.txt").write_text("0001112222\n0011122222\n")
    files = {"file": f"file:{tmp_path}/A.txt", "text": f"text:{tmp_path}/lives.txt"}
    return {"hmm": HIDDEN, "chain": CHAIN, **files}[request.param]


def test_a_start_is_asked_for(left_to_right):
    for spec in (left_to_right, f"mixture:parts=[{left_to_right};iid:states=3]"):
        with pytest.raises(InputError, match=r"leaves .*0.*1.* for good.*start=\[1,0"):
            interp.source(spec)
    started = interp.source(f"{left_to_right},start=[1,0,0]")
    assert (started.sample(500, 4).tokens[:, 0] == 0).float().mean() > 0.85


@pytest.mark.parametrize("start", ["[0.5,0.5,0]", "uniform", "stationary"])
def test_a_start_is_kept_in_the_spec_and_the_dump(left_to_right, start):
    source = interp.source(f"{left_to_right},start={start}")
    assert interp.source(str(source)) == source == interp.source(source.model_dump(mode="json"))
    assert ("start" in source.model_dump()) == (start != "stationary")


def test_the_first_hidden_state_emits_before_it_moves():
    start = np.array([0.7, 0.3, 0])
    source = interp.source(HIDDEN, start=start)
    tokens = source.sample(20_000, 3).tokens.numpy()
    for row in product(range(3), repeat=3):
        forward = start * E[:, row[0]] @ A * E[:, row[1]] @ A * E[:, row[2]]
        assert (tokens == row).all(1).mean() == pytest.approx(forward.sum(), abs=0.01)
        if forward.sum():
            belief = forward / forward.sum()
            np.testing.assert_allclose(source.beliefs(row)[0, -1], belief, atol=1e-12)
            np.testing.assert_allclose(source.bayes_law(row)[0, -1], belief @ A @ E, atol=1e-12)


def test_each_symbols_matrices_move_from_the_start():
    source = interp.source("hmm", matrices=interp.source("even").symbol_matrices, start=[0, 1])
    assert source.sample(50, 2).tokens[:, 0].tolist() == [1] * 50


def test_a_start_settles_a_chain_in_several_parts():
    for spec in (
        "chain:kernel=[[1,0],[0,1]]",
        "hmm:transition=[[1,0],[0,1]],emission=[[1,0],[0,1]]",
    ):
        with pytest.raises(InputError, match=r"reducible.*start="):
            interp.source(spec)
        tokens = interp.source(spec, start=[0.2, 0.8]).sample(2000, 5).tokens.float()
        assert tokens.std(1).max() == 0
        assert tokens.mean() == pytest.approx(0.8, abs=0.03)


def test_what_a_fit_leaves_of_a_move_does_not_hide_the_question():
    with pytest.raises(InputError, match="start="):
        interp.source("hmm", transition=A + 1e-30, emission=E)


def test_a_start_in_a_file(tmp_path):
    np.save(tmp_path / "start.npy", [0.7, 0.3, 0])
    np.savetxt(tmp_path / "start.txt", [0.7, 0.3, 0])
    for name in ("start.npy", "start.txt"):
        assert interp.source(HIDDEN, start=tmp_path / name).start == (0.7, 0.3, 0)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ("[1,0]", "2 entries, but needs 3"),
        ("[1,1,0]", "sums to 2"),
        ("first", "must be stationary"),
    ],
)
def test_a_wrong_start_is_named(start, message):
    for spec in (HIDDEN, CHAIN):
        with pytest.raises(InputError, match=message):
            interp.source(f"{spec},start={start}")


def test_a_run_that_was_stored_without_a_start_opens_as_stationary(tmp_path):
    source = f"{HIDDEN},start=stationary"
    interp.train(TINY, tmp_path / "run", source=source, steps=2, progress=False)
    stored = json.loads((tmp_path / "run" / "run.json").read_text())["source"]
    assert sorted(stored) == ["emission", "kind", "matrices", "symbols", "transition"]
    np.testing.assert_allclose(interp.load(tmp_path / "run").source.stationary, E[2])


@pytest.mark.slow
@pytest.mark.parametrize("spec", [HIDDEN, CHAIN], ids=["hmm", "chain"])
def test_a_report_on_a_started_chain_is_finite(spec, tmp_path):
    run = interp.train(TINY, tmp_path, source=f"{spec},start=[1,0,0]", steps=5, progress=False)
    found = interp.report.build(run, sequences=16).save_json(tmp_path / "found.json").read_text()
    assert 0 < json.loads(found)["bayes_gap"]["value"] < 2


def test_a_mixtures_files_are_sought_beside_its_recipe(tmp_path):
    np.savetxt(tmp_path / "A.txt", A)
    recipe = tmp_path / "r.toml"
    recipe.write_text(
        'source = "mixture:parts=[file:A.txt,start=uniform;iid:states=3]"\nlength = 8'
    )
    run = interp.train(recipe, tmp_path / "run", steps=2, progress=False)
    np.testing.assert_allclose(run.source.parts[0].matrix, A)
