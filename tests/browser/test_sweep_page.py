import pandas as pd
import pytest

import interp
from tests.browser.conftest import CUT_OFF

pytestmark = [pytest.mark.browser, pytest.mark.slow]

OVERLAPPING = """() => {
  const labels = [...document.querySelectorAll("svg text")]
    .filter((text) => text.getAttribute("opacity") !== "0" && text.textContent)
    .map((text) => [text.textContent, text.getBoundingClientRect()]);
  const overlap = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
  return labels.flatMap(([name, box], i) =>
    labels.slice(0, i).filter(([, other]) => overlap(box, other)).map(([other]) => [name, other]));
}"""


def test_the_page_says_what_was_run_and_what_it_found_even_on_a_phone(visit, tmp_path):
    settings = {"steps": 300, "length": 32, "checkpoints": 6, "learning_rate": 0.01, "tied": False}
    grid = {"recipe": "skip", "seeds": [0, 1], "set": settings, "grid": {"width": [4, 8]}}
    table = interp.sweep(grid, tmp_path, workers=1, progress=False)
    page = visit((tmp_path / "report.html").as_uri())
    assert "the recipe skip, trained on binary:p=0.2,q=0.3" in page.inner_text("header")
    assert "steps = 300" in page.inner_text("#settings")
    verdicts = page.locator("#source-0 tbody tr").first.locator("td").all_inner_texts()
    assert verdicts == ["width=4", "table, order 1 (2)", "skip (2)"]
    links = [link.get_attribute("href") for link in page.locator("#runs a").all()]
    assert [interp.load(tmp_path / link).config["seed"] for link in links] == [0, 1, 0, 1]
    with page.expect_download() as download:
        page.press("a[download='distance-from-each-strategy.csv']", "Enter")
    drawn = pd.read_csv(download.value.path()).query("strategy == 'uniform' and step == 300")
    measured = table.query("measure == 'kl uniform' and step == 300").groupby("width")["value"]
    assert drawn["value"].tolist() == pytest.approx(measured.mean().tolist(), 1e-5)
    page.set_viewport_size({"width": 375, "height": 700})
    widths = page.locator("html, .drawn:visible").evaluate_all("a => a.map(e => e.scrollWidth)")
    assert max(widths) <= 375
    scales = page.locator("svg:visible").evaluate_all(
        "all => all.map(svg => svg.getBoundingClientRect().width / svg.getAttribute('width'))"
    )
    assert min(scales) > 0.8
    assert table.columns[1] == pd.read_csv(tmp_path / "results.csv").columns[1] == "variant"
    gaps = table.query("measure == 'bayes gap'").groupby("width")["value"].mean()
    cells = page.locator("td[data-column='Bayes gap, nats']").all_inner_texts()
    assert [float(cell.split()[0]) for cell in cells] == pytest.approx(gaps.tolist(), rel=0.05)


def test_stages_and_long_settings_can_be_told_apart(visit, tmp_path):
    stages = [{"source": "binary", "length": 8, "steps": 30}] * 2
    recipe = {"model": {"layers": 1}, "training": {"checkpoints": 3}, "stages": stages}
    grid = {
        "stages.0.source": ["binary:p=0.125,q=0.375", "binary:p=0.625,q=0.875"],
        "stages.0.learning_rate": [0.0003, 0.03],
        "stages.1.learning_rate": [0.0003, 0.03],
    }
    sweep = {"recipe": recipe, "seeds": [0], "insides": False, "grid": grid}
    interp.sweep(sweep, tmp_path, workers=1, progress=False)
    page = visit((tmp_path / "report.html").as_uri())
    assert "a transition may be the effect of a new stage" in page.inner_text("header")
    assert "stages.0.learning_rate=0.0003, stages.1.learning_rate=0.03" in page.inner_text("#runs")
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 700})
        page.wait_for_function(f"{CUT_OFF}.length === 0")
        assert page.evaluate(OVERLAPPING) == []
