import json
import shlex
import subprocess
import sys
from io import BytesIO

import pandas as pd
import pytest
import vl_convert
from playwright.sync_api import expect
from pypdf import PdfReader

import interp
from probes.core import is_narrow
from tests.browser.conftest import CUT_OFF, HOSTILE, picture

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def attention_frame(page):
    page.locator("iframe").scroll_into_view_if_needed()
    return page.locator("iframe").element_handle().content_frame()


def test_the_first_screen_has_four_short_answers_each_beside_a_picture(visit, default_report):
    page = visit(default_report[0].as_uri())
    answers = page.locator("article").all()
    drawn = ["must match", "keys", "layer 1", "bigram"]
    for answer, words in zip(answers, drawn, strict=True):
        box, headline = answer.bounding_box(), answer.locator(".headline")
        assert box["y"] + box["height"] <= 600
        assert len(headline.inner_text().split()) <= 10
        assert words in answer.locator("svg text").all_text_contents()
        assert answer.locator("svg").bounding_box()["x"] > headline.bounding_box()["x"] + 150
        assert page.locator(answer.locator("a").first.get_attribute("href")).count() == 1
    # Layer 0's skip path has a share of 1.24.
    assert "the skip path leaves it worse than a constant guess" in page.inner_text("#reliance")


@pytest.mark.parametrize("width", [375, 800, 1280])
def test_the_contents_stay_in_view_and_no_table_is_cut(width, visit, default_report):
    page = visit(default_report[0].as_uri())
    page.set_viewport_size({"width": width, "height": 700})
    assert page.locator("nav a").count() == page.locator("section").count() + 1
    page.locator("#circuit").evaluate("section => section.scrollIntoView()")
    expect(page.locator("nav [aria-current=true]")).to_have_text("Circuit")
    expect(page.locator("nav [aria-current=true]")).to_be_in_viewport(ratio=0.9)
    page.click("nav >> text=Heads")
    expect(page.locator("#heads h2")).to_be_in_viewport()
    assert page.evaluate(CUT_OFF) == []


def test_on_a_phone_a_step_slider_is_beside_each_head(visit, default_report):
    page = visit(default_report[0].as_uri())
    page.set_viewport_size({"width": 375, "height": 700})
    frame = attention_frame(page)
    trained = picture(frame, 1)
    sliders = frame.locator(".step input:visible")
    expect(sliders).to_have_count(2)
    for slider, head in zip(sliders.all(), frame.locator(".matrix").all(), strict=True):
        assert 0 < head.bounding_box()["y"] - slider.bounding_box()["y"] < 100
    sliders.last.fill("0")
    picture(frame, 1, unlike=trained)
    assert frame.locator(".step output:visible").all_inner_texts() == ["0", "0"]


@pytest.mark.parametrize("height", ["9in", "10in", "11in", "11.7in"])
def test_no_heading_is_stranded_at_the_foot_of_a_page(height, visit, default_report):
    page = visit(default_report[0].as_uri())
    headings = {"".join(each.split()) for each in page.locator("h2, h3").all_inner_texts()}
    sheets = PdfReader(BytesIO(page.pdf(width="8.3in", height=height))).pages
    lines = [["".join(each.split()) for each in s.extract_text().splitlines()] for s in sheets]
    assert "Provenance" in [line for sheet in lines for line in sheet]
    assert [sheet[-1] for sheet in lines if sheet and sheet[-1] in headings] == []


def test_the_command_remakes_the_numbers_and_the_beliefs_download(visit, tmp_path):
    report = interp.report.build("bundled:mess3", only="beliefs")
    page = visit(report.save(tmp_path / "first.html").as_uri())
    _, *words = shlex.split(page.inner_text("#provenance code"))
    subprocess.run([sys.executable, *words, "--json", "again.json"], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "again.json").read_text()) == report.findings
    beliefs = pd.read_csv(downloaded(page, "true-and-decoded-beliefs.csv"))
    assert beliefs.filter(regex="^true").sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-4)
    assert beliefs["decoded 2"].corr(beliefs["true 2"]) > 0.99


def test_attention_is_painted_and_follows_the_controls(visit, default_report):
    frame = attention_frame(visit(default_report[0].as_uri()))
    trained = picture(frame, 1)
    assert picture(frame, 0) != trained
    frame.select_option("#sequence", index=2)
    other = picture(frame, 1, unlike=trained)
    frame.fill("#step", "0")
    picture(frame, 1, unlike=other)
    assert frame.inner_text("#shown-step") == "0"


def test_the_marks_are_the_keys_after_the_querys_token(visit, default_report):
    frame = attention_frame(visit(default_report[0].as_uri()))
    frame.select_option("#sequence", index=1)
    panel = frame.locator(".panel").last
    panel.locator("button").nth(40).click()
    tokens = panel.locator("button").all_inner_texts()
    marked = panel.locator("button").evaluate_all("all => all.map(b => b.matches('.match'))")
    assert marked == [0 < i <= 40 and tokens[i - 1] == tokens[40] for i in range(64)]
    assert panel.locator("circle").count() == sum(marked) > 0


def test_it_fits_a_phone_with_legible_figures_and_prints(visit, default_report):
    page = visit(default_report[0].as_uri())
    assert page.pdf().startswith(b"%PDF")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    scales = page.locator("svg:visible").evaluate_all(
        "all => all.map(svg => svg.getBoundingClientRect().width / svg.getAttribute('width'))"
    )
    assert len(scales) > 10
    assert min(scales) > 0.8
    picture(attention_frame(page), 0)


def test_hostile_labels_stay_text(visit, hostile_run, tmp_path):
    page = visit(interp.report.build(hostile_run, sequences=16).save(tmp_path / "r.html").as_uri())
    frame = attention_frame(page)
    picture(frame, 0)
    assert HOSTILE[0] in page.inner_text("#closed-form")
    assert {*frame.locator("button").all_inner_texts()} <= {"</scri…rt(1)>", *HOSTILE[1:]}
    assert page.locator("img, b").count() == frame.locator("img, b").count() == 0
    with page.expect_download() as download:
        page.press("a[download$='writes-ov.csv']", "Enter")
    assert {*pd.read_csv(download.value.path())["output"]} == {HOSTILE[0], "'=1+1", HOSTILE[2]}


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces ulimit -v.")
def test_under_a_limit_on_address_space_the_page_draws_itself(visit, tiny_run, tmp_path):
    command = f"ulimit -v {16 * 2**20}; '{sys.executable}' -m interp.report run --json found.json"
    done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "The page draws them itself" in done.stderr
    assert json.loads((tmp_path / "found.json").read_text())["loss"]["value"] > 0
    page = visit((tmp_path / "report.html").as_uri())
    page.wait_for_function("!document.querySelector('.undrawn')")
    assert page.locator("figure svg:visible").count() > 3
    with page.expect_download() as download:
        page.locator("a[download$='.svg']").first.press("Enter")
    assert download.value.path().read_text().startswith("<svg")


def downloaded(page, name):
    with page.expect_download() as download:
        page.press(f"a[download='{name}']", "Enter")
    return download.value.path()


def test_the_phase_plots_csv_agrees_with_the_findings(visit, default_report):
    page, found = visit(default_report[0].as_uri()), default_report[1]
    table = pd.read_csv(downloaded(page, "strategy-and-loss-over-training.csv"))
    last = table.query("step == 1000").set_index("strategy")
    assert last.loc["bigram", "kl"] == pytest.approx(
        found["strategy"]["kl"]["bigram"]["value"], 1e-5
    )
    floor = found["loss"]["value"] - found["bayes_gap"]["value"]
    # The gap is an expectation over the next token, so the two differ by sampling noise.
    assert last.loc["bigram", "bayes_floor"] == pytest.approx(floor, abs=0.002)
    events = {
        "transition": [(t["step"], t["low"], t["high"]) for t in found["transitions"]],
        "formation": [(h["formed"], h["formed_low"], h["formed_high"]) for h in found["heads"]],
    }
    for event, listed in events.items():
        rows = table.query(f"event == '{event}'")
        assert rows["step_high"].tolist() == sorted(high for *_, high in listed) != []
        known = [round(step) for step, low, high in listed if is_narrow(low, high)]
        assert rows["step"].dropna().tolist() == sorted(known)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("strategy-and-loss-over-training", ["KL(strategy || model), nats", "Bayes floor"]),
        ("attention", ["head 1.0", "a true order-1 match", "share of the row's largest"]),
    ],
)
def test_a_downloaded_svg_keeps_its_text_as_a_pdf(name, words, visit, default_report):
    svg = downloaded(visit(default_report[0].as_uri()), f"{name}.svg").read_text(encoding="utf-8")
    text = PdfReader(BytesIO(vl_convert.svg_to_pdf(svg))).pages[0].extract_text()
    assert [word for word in words if word not in text] == []


def test_the_viewer_and_its_downloads_agree(visit, default_report):
    page = visit(default_report[0].as_uri())
    frame, table = attention_frame(page), pd.read_csv(downloaded(page, "attention.csv"))
    rows = table.query("head == 'head 1.0'")
    tokens = rows.query("query == 99")["key_token"].astype(str).tolist()
    assert frame.locator(".panel").last.locator("button").all_inner_texts() == tokens
    on_matches = rows[rows["match"]].groupby("query")["attention"].sum()
    mean = (on_matches / rows.groupby("query")["attention"].sum()).mean()
    assert f"{len(on_matches)} queries with a match shown: {mean:.0%}" in frame.inner_text(
        ".panel:last-child .mean"
    )
    svg = downloaded(page, "attention.svg").read_text(encoding="utf-8")
    assert svg.count("<circle") == table["match"].sum() + 1
    assert frame.locator("#step-control .transition").count() == 2
    assert "unigram → bigram at step 224" in frame.inner_text("#transitions")
