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
        for pairs, window in [(50, "36 key position 99"), (90, "20 key position 83")]:
            page.fill("#text", "01" * pairs)
            expect(page.locator(".keys").first).to_have_text(window, use_inner_text=True)
            expect(query_of(page)).to_have_text("70")
        page.fill("#query", "100")
        expect(reading).to_contain_text("Query 100 has 50 true matches")
        page.fill("#query", "4")
        expect(reading).to_contain_text("Query 4 has 2 true matches.")


def test_after_a_reload_samples_are_new_and_the_query_still_follows_the_typing(visit, bundled):
    with exploring(bundled) as address:
        page, seen = visit(address), {""}
        for _ in range(2):
            expect(page.locator("#text")).not_to_have_value("")
            seen.add(before := page.input_value("#text"))
            page.click("#sample")
            expect(page.locator("#text")).not_to_have_value(before)
            assert page.input_value("#text") not in seen
            seen.add(page.input_value("#text"))
            page.fill("#text", "0 1 2")
            page.wait_for_url(re.compile(r"text=0\+1\+2&.*query=2"))
            page.reload()
            expect(query_of(page)).to_have_text("2")
        page.fill("#text", "0 1 2 2 1")
        expect(query_of(page)).to_have_text("4")
        page.fill("#text", "0 10 12")
        expect(page.locator("#message")).to_contain_text("Token 2, '10', is not a state")


def test_a_link_to_what_the_run_lacks_says_so_and_transitions_are_marked(
    visit, bundled, default_report
):
    nearest = min(bundled.steps, key=lambda step: abs(step - 220))
    with exploring(bundled) as address:
        page = visit(f"{address}#text=012&step=220&off=head+7.0")
        note = page.locator("#link-note")
        expect(note).to_contain_text(f"no checkpoint at step 220, so this is step {nearest}.")
        expect(note).to_contain_text("no head 7.0")
        expect(page.locator("#shown-step")).to_have_text(str(nearest))
        expect(page.locator("aside")).to_contain_text("add one to each count")
        expect(page.locator(".transition")).to_have_count(2, timeout=60_000)
        step = default_report[1]["transitions"][-1]["step"]
        expect(page.locator("#transitions")).to_contain_text(f"bigram at step {step:.0f}")
        mark, slider = page.locator(".transition").last, page.locator("#step").bounding_box()
        box = mark.bounding_box()
        page.mouse.click(box["x"] + box["width"] / 2, slider["y"] + slider["height"] / 2)
        assert abs(int(page.inner_text("#shown-step")) - step) < 25


def test_an_impossible_sequence_is_named(visit):
    with exploring(interp.load("bundled:skip", source="binary:p=1,q=0.5")) as address:
        page = visit(f"{address}#text=1+0+0+1")
        expect(page.locator("#impossible")).to_contain_text("never gives '0' at position 2")
        page.fill("#text", "1 0 1 1")
        expect(page.locator("#impossible")).to_be_hidden()


def test_a_hidden_chains_true_and_decoded_beliefs_follow_the_typing(visit):
    run = interp.load("bundled:mess3")
    with exploring(run) as address:
        page = visit(address)
        for tokens in ([0, 0, 0], [0, 0, 0, 2, 2]):
            true = run.source.beliefs(tokens)[0, -1].tolist()
            page.fill("#text", " ".join(map(str, tokens)))
            expect(page.locator("#beliefs .true td")).to_have_text([f"{p:.2f}" for p in true])
            decoded = page.locator("#beliefs .decoded td").all_inner_texts()
            assert [*map(float, decoded)] == pytest.approx(true, abs=0.1)
        expect(page.locator("#belief-note")).to_contain_text("nothing more")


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
