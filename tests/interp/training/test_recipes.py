import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
import probes
from interp.runs.folder import read_manifest
from interp.studies.claims.in_context import attainment_of, judge_run
from interp.support.bundled import RECIPES
from interp.training.planning import make_plan
from interp.training.recipes import Training, parse_assignment, read_recipe
from interp.training.schedules import checkpoint_steps, learning_rate


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "closest", "verdict"),
    [("skip", "kernel", "skip"), ("trapped", "stationary", "neither")],
)
def test_the_fixed_chain_recipes_end_as_the_theory_says(recipe, closest, verdict, tmp_path):
    run = interp.train(recipe, tmp_path, overrides={"checkpoints": 2}, progress=False)
    model, batch = run.model(), run.source.sample(64, run.length, 1)
    assert probes.strategy(model, batch).closest == closest
    assert probes.reliance(model, batch).layers[0].verdict == verdict


@pytest.mark.parametrize(
    ("name", "closest", "order"),
    [
        ("bigram", "bigram", 1),
        ("skip", "kernel", 0),
        ("trapped", "stationary", 0),
        ("order-4", "5-gram", 4),
        ("mess3", "bayes", 0),
    ],
)
def test_a_bundled_run_is_its_recipe_and_has_its_answer(name, closest, order):
    run, recipe = interp.load(f"bundled:{name}"), read_recipe(name)
    stored = read_manifest(run.path)
    assert (stored.training, stored.seed) == (make_plan(recipe, None).manifest.training, 0)
    assert stored.model.architecture == recipe.model
    model, batch = run.model(), run.source.sample(64, run.length, 1)
    assert probes.strategy(model, batch).closest == closest
    assert max(head.order for head in probes.induction(model, batch)) == order


@pytest.mark.slow
def test_the_bundled_climb_has_its_recipes_model_and_counts_at_order_8():
    run = interp.load("bundled:climb-8")
    assert read_manifest(run.path).model.architecture == read_recipe("climb-8").model
    assert attainment_of(run).success


@pytest.mark.slow
def test_the_repeat_recipe_learns_its_source(tmp_path):
    run = interp.train("repeat", tmp_path, overrides={"checkpoints": 2}, progress=False)
    assert judge_run(run).success


def test_the_tree_recipe_ends_on_plain_trees():
    assert interp.source(read_recipe("tree").whole_stages()[-1].source) == interp.source("tree")


def test_unigram_is_bigram_with_one_layer():
    assert read_recipe("unigram").model == read_recipe("bigram", {"layers": 1}).model


def test_assignments_reach_every_level():
    texts = ["model.heads=[2,1]", "learning_rate=1e-2", "source.states=4", "positions=rotary"]
    recipe = read_recipe("bigram", dict(map(parse_assignment, texts)))
    assert (recipe.model.heads, recipe.model.positions) == ((2, 1), "rotary")
    assert (recipe.training.learning_rate, interp.source(recipe.source).states) == (0.01, 4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_reads_the_same(encoding, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text((RECIPES / "skip.toml").read_text(), encoding=encoding, newline="\r\n")
    assert read_recipe(path) == read_recipe("skip")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'source = "iid"\n[training]\nlearning_rat = 1',
            "'training.learning_rat'.*'learning_rate'",
        ),
        ('source = "iid"\n[modle]\nlayers = 1', "Did you mean 'model'"),
        ('source = "iid"\nsteps = 5', r"steps belongs under \[training\]"),
        ('source = "iid"\nlength = 1000000', "length = 1000000.*16384"),
        ('source = "iid"\n[training]\nbatch = 10000000000', "the limit is"),
        ('source = "iid', "not valid TOML"),
        ("", "is empty"),
        ("length = 8", "source is missing"),
    ],
)
def test_a_faulty_recipe_is_named_and_writes_nothing(text, message, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(probes.InputError, match=message):
        interp.train(tmp_path / "mine.toml", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@given(st.integers(1, 30_000), st.integers(2, 500))
def test_checkpoints_span_the_run_and_are_densest_early(steps, count):
    saves = checkpoint_steps(Training(steps=steps, checkpoints=count))
    assert saves == sorted(set(saves))
    assert (saves[0], saves[-1], len(saves)) == (0, steps, min(count, steps + 1))
    assert saves[1] - saves[0] <= saves[-1] - saves[-2]


def test_learning_rates():
    linear = Training(learning_rate=1, warmup=20, schedule="linear", decay_fraction=0.3)
    rates = [learning_rate(linear, done) for done in (9, 19, 700, 850)]
    assert rates == pytest.approx([0.5, 1, 1, 0.5])
    cosine = Training(learning_rate=1, schedule="cosine")
    assert [learning_rate(cosine, done) for done in (0, 500)] == pytest.approx([1, 0.5])
