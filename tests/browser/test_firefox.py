"""Playwright drives only its own build of Firefox, so this speaks WebDriver BiDi itself."""

import json
import os
import shutil
import subprocess
import time

import pytest
from websockets.sync.client import connect

from tests.browser.conftest import CUT_OFF, INK, exploring

pytestmark = [pytest.mark.browser, pytest.mark.slow]


class Firefox:
    def __init__(self, socket):
        self.socket = socket
        self.send("session.new", capabilities={})
        self.tab = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        answer = json.loads(self.socket.recv(timeout=60))
        assert answer["type"] == "success", answer
        return answer["result"]

    def visit(self, address):
        self.send("browsingContext.navigate", context=self.tab, url=address, wait="complete")

    def until(self, expression):
        target = {"context": self.tab}
        for _ in range(300):
            found = self.send(
                "script.evaluate", expression=expression, target=target, awaitPromise=False
            )
            if value := found.get("result", {}).get("value"):
                return value
            time.sleep(0.1)
        pytest.fail(f"{expression} gave {found}.")


@pytest.fixture
def firefox(tmp_path):
    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No Firefox: install firefox-esr.")
    (profile := tmp_path / "profile").mkdir()
    # With no names to look up, it reaches only the test's own server.
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);')
    command = [path, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line.split()[-1] for line in process.stderr if "BiDi listening" in line)
            with connect(f"{address}/session", proxy=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()


def test_the_explorer_and_the_report_work(firefox, bundled, default_report):
    with exploring(bundled) as address:
        firefox.visit(f"{address}#text=00000101010102020&step=1000&query=16")
        whole = firefox.until(f"({INK})(1)")
        assert "bigram\t0.38" in firefox.until("document.querySelector('#laws').innerText").replace(
            "\n", ""
        )
        firefox.until("""document.querySelector("[value='head 0.0']").click() || true""")
        firefox.until("location.hash.endsWith('off=head+0.0')")
        firefox.until(f"({INK})(1) !== '{whole}'")
    firefox.visit(default_report[0].as_uri())
    assert "It counts what followed" in firefox.until(
        "document.querySelector('.headline').innerText"
    )
    # The viewer reports its height once it has drawn.
    firefox.until("document.querySelector('iframe').scrollIntoView() || true")
    firefox.until("document.querySelector('iframe').style.height !== '940px'")
    for width in (1280, 375):
        viewport = {"width": width, "height": 700}
        firefox.send("browsingContext.setViewport", context=firefox.tab, viewport=viewport)
        firefox.until(f"innerWidth === {width} && {CUT_OFF}.length === 0")
        firefox.until("scrollY > 1000 && !document.querySelector('nav').getBoundingClientRect().y")
