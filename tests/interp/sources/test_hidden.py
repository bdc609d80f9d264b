"""Hidden chains against a sum over every path of hidden states; and their files."""

import json
from itertools import groupby, product

import numpy as np
import pandas as pd
import pytest

import interp
from probes import InputError

A, E = [[0.9, 0.1], [0.3, 0.7]], [[0.7, 0.3, 0], [0.1, 0.2, 0.7]]
PAIR = interp.source("hmm", transition=A, emission=E)
RANDOM = np.random.default_rng(0).dirichlet(np.ones(8), 4).reshape(4, 2, 4).transpose(1, 0, 2)


def paths_ending_in(matrices, row):
    """The chance of these tokens and of each last hidden state."""
    hidden = matrices.shape[1]
    values, vectors = np.linalg.eig(matrices.sum(0).T)
    start = vectors[:, np.abs(values - 1).argmin()].real
    totals = np.zeros(hidden)
    for path in product(range(hidden), repeat=len(row) + 1):
        totals[path[-1]] += start[path[0]] / start.sum() * matrices[row, path[:-1], path[1:]].prod()
    return totals


@pytest.mark.parametrize(
    "spec", ["mess3", "rrxor", "even", PAIR, {"kind": "hmm", "matrices": RANDOM}], ids=range(5)
)
def test_beliefs_and_laws_equal_the_sum_over_paths(spec):
    source = interp.source(spec)
    matrices = source.symbol_matrices
    for row in product(range(source.states), repeat=3):
        ends = paths_ending_in(matrices, row)
        if ends.sum() > 0:
            following = [paths_ending_in(matrices, (*row, s)).sum() for s in range(source.states)]
            np.testing.assert_allclose(source.beliefs(row)[0, -1], ends / ends.sum(), atol=1e-12)
            np.testing.assert_allclose(source.bayes_law(row)[0, -1] * ends.sum(), following)


def test_the_state_moves_and_then_emits():
    assert PAIR.symbol_matrices[2, 0, 1] == pytest.approx(0.1 * 0.7)
    mess3 = interp.source("mess3:x=0.05,a=0.85").symbol_matrices
    np.testing.assert_allclose(mess3[0, 1], [0.05 * 0.85, 0.9 * 0.075, 0.05 * 0.075])


def test_rrxor_has_an_xor_at_every_third_place_and_36_beliefs():
    source = interp.source("rrxor")
    tokens = source.sample(3000, 30, 0).tokens.numpy()
    is_xor = tokens[:, :-2] ^ tokens[:, 1:-1] == tokens[:, 2:]
    phases = np.stack([is_xor[:, phase::3].all(1) for phase in range(3)])
    assert phases.any(0).all()
    np.testing.assert_allclose(phases.mean(1), 1 / 3, atol=0.04)
    beliefs = source.beliefs(tokens).flatten(0, 1).numpy().round(9)
    assert len(np.unique(beliefs, axis=0)) + 1 == 36  # and the one before any token


def test_the_even_process_has_even_blocks_of_ones():
    for row in interp.source("even").sample(50, 40, 0).tokens.tolist():
        blocks = [(token, len(list(run))) for token, run in groupby(row)]
        assert all(size % 2 == 0 for token, size in blocks[1:-1] if token)


def test_an_impossible_token_starts_a_new_sequence():
    even = interp.source("even")
    assert even.bayes_law([0, 1])[0, -1, 0] == 0
    np.testing.assert_allclose(even.beliefs([0, 1, 0, 1, 1])[:, 2:], even.beliefs([0, 1, 1]))
    silent = interp.source("hmm", transition=A, emission=[[0.5, 0.5, 0], [0.1, 0.9, 0]])
    np.testing.assert_allclose(silent.beliefs([0, 2])[0, -1], [0.75, 0.25])


def test_a_pool_and_a_mixture_believe_in_their_posteriors():
    pool, row = interp.source("pool:states=3,size=4"), np.array([0, 2, 2, 1, 0])
    likelihoods = pool.kernels[:, row[:-1], row[1:]].prod(-1)
    np.testing.assert_allclose(pool.beliefs(row)[0, -1], likelihoods / likelihoods.sum())
    mixture = interp.source("mixture:parts=[binary:p=0.2,q=0.2;binary:p=0.6,q=0.6],weights=[3,1]")
    odds = np.array([3 * 0.8 * 0.2, 0.4 * 0.6])
    np.testing.assert_allclose(mixture.beliefs([0, 0, 1])[0, -1], odds / odds.sum())


@pytest.mark.parametrize("order", [1, 2])
def test_unigram_retrieval_weighs_kernels_by_their_stationary_laws(order):
    pool, row = interp.source("pool:states=3,size=4", order=order), [0, 2, 2, 1, 0]
    chains = [interp.source("chain", kernel=kernel) for kernel in pool.kernels]
    weights = np.array([chain.stationary[row].prod() for chain in chains])
    expected = weights @ np.stack([chain.bayes_law(row)[0, -1] for chain in chains]) / weights.sum()
    np.testing.assert_allclose(pool.strategies["unigram retrieval"](row)[0, -1], expected, 1e-6)


@pytest.mark.parametrize("spec", ["pool:alpha=0.001,states=4", "pool:order=12", "pool:size=1"])
def test_an_extreme_pool_still_samples(spec):
    batch = interp.source(spec).sample(4, 30, 0)
    assert ("unigram retrieval" in batch.strategies) == ("alpha" in spec)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: interp.source("switching").beliefs([0, 1]), "has no beliefs"),
        (lambda: interp.source("doubly-stochastic:states=3").bayes_law([0]), "is unknown"),
        (lambda: PAIR.beliefs([0, 3]), "Token 3 is outside"),
        (lambda: interp.source("hmm", transition=np.eye(257), emission=np.eye(257)), "limit is"),
    ],
)
def test_what_a_source_cannot_give_is_named(ask, message):
    with pytest.raises(InputError, match=message):
        ask()


@pytest.mark.parametrize("suffix", ["csv", "npy", "json"])
def test_plain_files_give_the_same_source(suffix, tmp_path):
    def saved(name, values):
        path = tmp_path / f"{name}.{suffix}"
        if suffix == "csv":
            np.savetxt(path, np.reshape(values, (-1, np.shape(values)[-1])), delimiter=",")
        elif suffix == "npy":
            np.save(path, values)
        else:
            path.write_text(json.dumps(np.array(values).tolist()))
        return path

    assert interp.source(f"hmm:transition={saved('A', A)},emission={saved('E', E)}") == PAIR
    each = [saved(str(symbol), matrix) for symbol, matrix in enumerate(RANDOM)]
    for matrices in (saved("T", RANDOM), each):
        np.testing.assert_allclose(interp.source("hmm", matrices=matrices).symbol_matrices, RANDOM)


@pytest.mark.parametrize("index", [True, False])
def test_the_numbers_that_pandas_adds_are_not_entries(index, tmp_path):
    for name, values in (("A", A), ("E", E)):
        pd.DataFrame(values).to_csv(tmp_path / f"{name}.csv", index=index)
    source = interp.source("hmm", transition=tmp_path / "A.csv", emission=tmp_path / "E.csv")
    np.testing.assert_array_equal(source.symbol_matrices, PAIR.symbol_matrices)


def test_named_rows_are_matched_and_a_run_needs_the_files_no_more(tmp_path):
    (tmp_path / "A.csv").write_text("from,dry,wet\nwet,0.3,0.7\ndry,0.9,0.1\n")
    (tmp_path / "E.csv").write_text("sky;sun;cloud;rain\nwet;0,1;0,2;0,7\ndry;0,7;0,3;0\n")
    (tmp_path / "r.toml").write_text('source = "hmm:transition=A.csv,emission=E.csv"\nlength = 8')
    interp.train(tmp_path / "r.toml", tmp_path / "run", steps=2, progress=False)
    (tmp_path / "A.csv").unlink()
    source = interp.load(tmp_path / "run").source
    np.testing.assert_array_equal(source.symbol_matrices, PAIR.symbol_matrices)
    assert source.sample(2, 2).labels == ("sun", "cloud", "rain")


def test_unnamed_rows_are_not_guessed_to_follow_either_of_two_orders(tmp_path):
    (path := tmp_path / "A.csv").write_text("from,dry,wet\nwet,0.3,0.7\ndry,0.9,0.1\n")
    with pytest.raises(InputError, match="listed in two orders"):
        interp.source("hmm", transition=path, emission=E)


def test_each_symbols_matrix_follows_the_first_ones_names(tmp_path):
    (zero := tmp_path / "0.csv").write_text(",out,in\nout,0.5,0\nin,0,0\n")
    (one := tmp_path / "1.csv").write_text(",in,out\nin,0,1\nout,0.5,0\n")
    found = interp.source("hmm", matrices=[zero, one]).symbol_matrices
    np.testing.assert_array_equal(found, interp.source("even").symbol_matrices)
    one.write_text(",a,b\na,0,1\nb,0.5,0\n")
    with pytest.raises(InputError, match=r"1\.csv: Its hidden states are not named as"):
        interp.source("hmm", matrices=[zero, one])
