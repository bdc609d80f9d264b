import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import interp
from tests.browser.conftest import HOSTILE, exploring, picture

pytestmark = [pytest.mark.browser, pytest.mark.slow]
expect.set_options(timeout=20_000)


def test_switches_and_the_slider_change_the_picture_and_the_law(visit, bundled):
    with exploring(bundled) as address:
        page = visit(address)
        sampled = picture(page, 1)
        page.fill("#text", "0 1 2 2 " * 12)
        whole = picture(page, 1, unlike=sampled)
        expect(page.locator(".nearest th")).to_have_text("bigram")
        page.uncheck("[value='head 0.0']")
        cut = picture(page, 1, unlike=whole)
        expect(page.locator("#laws")).to_contain_text("uncut model")
        expect(page.locator(".nearest th")).not_to_have_text("bigram")
        page.check("[value='head 0.0']")
        assert picture(page, 1, unlike=cut) == whole
        page.uncheck("[value='skip 0']")
        skipless = picture(page, 1, unlike=whole)
        page.fill("#step", "0")
        picture(page, 1, unlike=skipless)


def test_a_bad_sequence_gets_a_message_and_labels_stay_text(visit, hostile_run):
    with exploring(hostile_run) as address:
        page = visit(address)
        picture(page, 0)
        assert page.locator("#laws th").nth(1).get_attribute("title") == HOSTILE[0]
        page.fill("#text", "=1+1 <img/src=x>")
        expect(page.locator("#message")).to_contain_text("Token 2, '<img/src=x>', is not a state")
        assert page.locator("img, b").count() == 0
        page.click("#sample")
        expect(page.locator("#message")).to_be_hidden()
        # Sampling starts another request, which must end before the server does.
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def settled(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def query_of(page):
    return page.locator("#query + output")


def test_a_law_is_rounded_once_and_a_pasted_list_reads(visit, bundled):
    with exploring(bundled) as address:
        page = visit(address)
        picture(page, 0)
        page.fill("#text", "[0, 0, 0, 0, 0, 1, 0, 1, 0, 1, 0, 1, 0, 2, 0, 2, 0]")
        # After 0 came four 0s, four 1s and two 2s: 5/13, 5/13 and 3/13.
        cells = page.locator("#laws tr", has_text="bigram").locator("td")
        expect(cells).to_contain_text(["0.38", "0.38", "0.23"])


def test_the_address_restores_the_state(visit, bundled):
    with exploring(bundled) as address:
        page = visit(address)
        page.wait_for_url(re.compile("#text="))
        page.fill("#text", "0 1 2 2 0 1")
        page.wait_for_url(re.compile(r"text=0\+1\+2\+2\+0\+1&step=1000"))
        page.fill("#query", "2")
        page.wait_for_url(re.compile("query=2"))
        page.fill("#step", "0")
        page.uncheck("[value='skip 1']")
        page.wait_for_url(re.compile(r"step=0.*off=skip\+1"))
        laws = page.inner_text("#laws")
        page.reload()
        expect(page.locator("#laws")).to_have_text(laws, use_inner_text=True)
        expect(page.locator("#text")).to_have_value("0 1 2 2 0 1")
        expect(query_of(page)).to_have_text("2")
        page.go_back()
        expect(page.locator("[value='skip 1']")).to_be_checked()
        expect(page.locator("#laws")).not_to_contain_text("uncut model")
        settled(page)


def test_the_chosen_query_stays_put_and_counts_all_its_matches(visit, tmp_path):
    interp.Recorder(tmp_path, "dirichlet").save(interp.build_model(2, 200), 0)
    with exploring(interp.load(tmp_path)) as address:
        page = visit(f"{address}#text={'01' * 36}&query=70")
        reading = page.locator(".panel .reading").first
        expect(reading).to_contain_text("Query 70 has 35 true matches, 31 of them in this window")
        page.select_option("#window", index=1)
        page.select_option("#window", index=0)
        expect(query_of(page)).to_have_text("70")
        for pairs, window in [(50, "36 to 99"), (90, "7 to 70")]:
            page.fill("#text", "01" * pairs)
            expect(page.locator("#window option:checked")).to_have_text(window)
            expect(query_of(page)).to_have_text("70")


def test_a_slow_sample_shows_as_pending_and_never_overwrites_typing(visit, bundled):
    with exploring(bundled) as address:
        page, held = visit(address), []
        picture(page, 0)
        page.route("**/sample", lambda route: held.append(route))
        page.click("#sample")
        expect(page.locator("#pending")).to_have_text("Computing…")
        page.fill("#text", "2 2 1")
        expect(query_of(page)).to_have_text("2")
        held[0].continue_()
        settled(page)
        expect(page.locator("#pending")).to_be_empty()
        assert page.input_value("#text") == "2 2 1"


def test_a_page_that_outlives_its_server_reloads(visit, bundled, tiny_run):
    with exploring(bundled) as address:
        page = visit(address)
        picture(page, 0)
    page.route("**/observe", lambda route: route.abort("connectionrefused"), times=1)
    page.fill("#text", "0 1 1")
    expect(page.locator("#message")).to_contain_text("The server did not answer")
    with exploring(tiny_run, urlsplit(address).port):
        expect(page.locator("h1")).to_contain_text(tiny_run.origin.name)
        expect(page.locator("#laws th")).to_contain_text(["P(0)", "P(1)", "KL"])
        expect(page.locator("#message")).to_be_hidden()
        assert page.input_value("#text") == "0 1 1"


def test_bayes_is_bold_where_it_is_closest_and_each_step_has_its_verdict(visit):
    with exploring(interp.load("bundled:mess3")) as address:
        page = visit(address)
        expect(page.locator(".nearest th")).to_have_text("Bayes")
        page.click("#judge")
        expect(page.locator("#verdict")).to_contain_text("inference: it follows bayes")
        page.fill("#step", "1")
        expect(page.locator("#verdict")).to_be_empty()
        page.click("#judge")
        expect(page.locator("#verdict")).to_contain_text("table: it looks up the current token")
        settled(page)
