import pandas as pd
import pytest

import interp

pytestmark = [pytest.mark.browser, pytest.mark.slow]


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
