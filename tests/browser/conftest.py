import os
import shutil
from contextlib import contextmanager
from threading import Thread

import pytest
from playwright.sync_api import Error, sync_playwright

import interp
from interp.explorer.server import listen
from tests.known import TINY

HOSTILE = ("</script><img src=x onerror=alert(1)>", "=1+1", '"&<b>')
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]


# Playwright runs an event loop for as long as it is open, which other tests must not meet.
@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, filter(None, names))), None)
    with sync_playwright() as playwright:
        try:
            launched = playwright.chromium.launch(executable_path=path, args=QUIET)
        except Error:
            reason = "No Chromium: install it, set CHROMIUM, or run playwright install chromium."
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
        yield launched
        launched.close()


@pytest.fixture
def visit(browser):
    """Opens a page, and fails the test on any error, dialog or outside request."""
    page, trouble, allowed = browser.new_page(viewport={"width": 1280, "height": 800}), [], []

    def guard(route):
        if route.request.url.startswith(tuple(allowed)):
            return route.continue_()
        trouble.append(route.request.url)
        route.abort()

    page.route("**/*", guard)

    def log(said):
        # Some tests stop their server.
        if said.type == "error" and "net::ERR_CONNECTION" not in said.text:
            trouble.append(said.text)

    page.on("console", log)
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("dialog", lambda dialog: (trouble.append("a dialog"), dialog.dismiss()))

    def visit(address):
        allowed.append(address.partition("#")[0])
        page.goto(address)
        return page

    yield visit
    page.close()
    assert trouble == []


@pytest.fixture(scope="session")
def hostile_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    header = ",".join('"' + label.replace('"', '""') + '"' for label in HOSTILE)
    (folder / "chain.csv").write_text(f"{header}\n.8,.1,.1\n.1,.8,.1\n.1,.1,.8")
    return interp.train(TINY, folder / "run", source=f"file:{folder}/chain.csv", progress=False)


@contextmanager
def exploring(run, port=0):
    server = listen(run, port)
    thread = Thread(target=server.serve_forever)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.port}/"
    finally:
        server.shutdown()
        thread.join()


# The count of purple pixels, and a checksum of where they are.
INK = """(index) => {
  const canvas = document.querySelectorAll("canvas")[index];
  if (!canvas?.width) return "";
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let count = 0, sum = 0;
  for (let i = 0; i < data.length; i += 4) {
    if (data[i + 2] - data[i + 1] > 20) { count++; sum = (sum * 31 + i) % 1000003; }
  }
  return count > 100 ? `${count}:${sum}` : "";
}"""


# Whatever can only be seen whole by scrolling sideways.
CUT_OFF = """[...document.querySelectorAll("html, .drawn, .scrolls")]
  .filter((box) => box.scrollWidth > box.clientWidth + 1)
  .map((box) => box.innerText.slice(0, 40))"""


def picture(frame, index, unlike=""):
    """Waits until a canvas is painted, steady, and not `unlike` an earlier picture."""
    seen = ""
    for _ in range(200):
        seen, before = frame.evaluate(INK, index), seen
        if seen and seen == before != unlike:
            return seen
        frame.wait_for_timeout(100)
    pytest.fail(f"Canvas {index} is blank or unchanged.")
