"""A sweep in a folder that is not empty: what it reuses, measures again, and leaves alone."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

import interp
from interp.sweeps import workers
from interp.sweeps.grid import read_jobs
from interp.sweeps.running import run_jobs
from probes import InputError
from tests.known import TINY, contents

GRID = {"recipe": TINY, "seeds": [0], "insides": False}
FAIR, STICKY = "0.5,0.5\n0.5,0.5\n", "0.99,0.01\n0.02,0.98\n"


@pytest.fixture(autouse=True)
def performed(monkeypatch):
    """The names of the jobs that were run, here in this process."""
    names = []

    def here(function, calls, count):
        names.extend(job.name for job, *_ in calls)
        return enumerate(function(*call) for call in calls)

    monkeypatch.setattr(workers, "locally", here)
    return names


def gaps(folder, **changes):
    table = run_jobs(read_jobs(GRID | changes), folder, progress=False)
    return table.query("measure == 'bayes gap'")["value"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["file:{}", "mixture:parts=[file:{};binary:p=0.2,q=0.3]"])
def test_rows_follow_a_file_that_changed(spec, tmp_path, performed):
    (chain := tmp_path / "chain.csv").write_text(FAIR)
    probe_on = [spec.format(chain)]
    before = gaps(tmp_path, probe_on=probe_on)
    assert (gaps(tmp_path, probe_on=probe_on), len(performed)) == (before, 1)
    chain.write_text(STICKY)
    after = gaps(tmp_path, probe_on=probe_on)
    assert after == gaps(tmp_path / "fresh", probe_on=probe_on)
    assert after[1] != before[1]


def test_rows_are_reused_when_a_source_is_dropped(tmp_path, performed):
    before = gaps(tmp_path, probe_on=["binary:p=0.2,q=0.3"])
    assert (gaps(tmp_path), len(performed)) == (before[:1], 1)


def test_rows_follow_the_checkpoints(tmp_path, performed):
    before, run = gaps(tmp_path), tmp_path / "runs" / performed[0]
    _, second, *_, last = sorted(run.glob("checkpoints/*"))
    second.unlink()
    assert (gaps(tmp_path), len(performed)) == (before, 1)
    last.write_bytes(b"damaged")
    assert gaps(tmp_path) == []
    shutil.rmtree(run)
    assert gaps(tmp_path) == before


class Own:
    def __init__(self, p):
        self.sample = interp.source("binary", p=p, q=0.3).sample


def test_two_of_a_users_own_sources_are_two_runs(tmp_path):
    both = gaps(tmp_path, variants={str(p): {"source": Own(p)} for p in (0.1, 0.9)})
    assert both[0] != both[1]
    assert gaps(tmp_path, set={"source": Own(0.9)}) == both[1:]


@dataclass
class Plain:
    p: float

    def sample(self, count, length, seed):
        return Own(self.p).sample(count, length, seed)


def test_a_dataclass_is_a_source_like_any_other(tmp_path):
    assert gaps(tmp_path, set={"source": Plain(0.9)}) == gaps(tmp_path, set={"source": Own(0.9)})


RELEASED = Path(__file__).parents[2] / "fixtures" / "sweep-0.1.0"


def released_sweep(folder, own):
    """The sweep in RELEASED, of which release 0.1.0 stored the first two variants whole."""
    variants = {
        "file": {"source": f"file:{RELEASED / 'chain.csv'}"},
        "own": {"source": own, "length": 2},
        "unfinished": {"dropout": 0.1, "init_scaled": True, "checkpoints": 3},
    }
    grid = GRID | {"set": {"checkpoints": 2}, "variants": variants}
    steps = []
    jobs = read_jobs(grid, callback=lambda record: steps.append(record["step"]))
    return run_jobs(jobs, folder, progress=False), steps


def test_the_releases_sweep_resumes_under_its_own_names(tmp_path, performed):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    before = contents(tmp_path)
    table, steps = released_sweep(tmp_path, Own(0.1))
    assert set(table["run"]) == {path.name for path in RELEASED.glob("runs/*/")}
    assert set(performed) == set(table["run"])
    assert (steps[0] > 1, steps[-1], "error" in set(table["measure"])) == (True, 12, False)
    after = contents(tmp_path)
    finished = [f"{name}/" for name in table.query("variant != 'unfinished'")["run"]]
    kept = [name for name in before if any(run in name for run in finished)]
    assert [after[name] for name in kept] == [before[name] for name in kept] != []


def test_the_releases_run_on_a_users_own_source_resumes_only_on_that_source(tmp_path, performed):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    table, _ = released_sweep(tmp_path, Own(0.9))
    (name,) = set(table.query("variant == 'own'")["run"])
    assert name in performed
    assert not (RELEASED / "runs" / name).exists()
    assert "error" not in set(table["measure"])


def test_a_run_is_found_though_a_release_worded_its_notes_otherwise(tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    reworded = [path for path in tmp_path.glob("runs/*/run.json") if "rescaled" in path.read_text()]
    (manifest,) = reworded
    manifest.write_text(manifest.read_text().replace("rescaled", "scaled again"))
    table, _ = released_sweep(tmp_path, Own(0.1))
    assert manifest.parent.name in set(table["run"])


@pytest.mark.parametrize("name", ["results.csv", "report.html"])
@pytest.mark.parametrize("text", ["mine", "run,seed,loss\n1,0,0.5\n", "<!doctype html></html>"])
def test_someone_elses_results_are_kept_even_beside_a_folder_of_runs(name, text, tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name} was left as it is"):
        interp.sweep(GRID, tmp_path)
    assert contents(tmp_path) == {name: text.encode()}


@pytest.mark.slow
def test_a_sweep_replaces_its_own_table_until_someone_adds_to_it(tmp_path):
    interp.sweep(GRID, tmp_path, progress=False)
    page, table = tmp_path / "report.html", tmp_path / "results.csv"
    page.write_bytes(page.read_bytes().rpartition(b"\n<!--")[0])
    assert interp.sweep(GRID | {"seeds": [0, 1]}, tmp_path, progress=False)["run"].nunique() == 2
    ours = table.read_text()
    for edited in (ours + "mean,0\n", ours.replace("label\n", "label,notes\n", 1)):
        table.write_text(edited)
        with pytest.raises(InputError, match="was left as it is"):
            interp.sweep(GRID, tmp_path)
