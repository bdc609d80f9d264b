"""The explorer's web server. It is for one user, on their own machine."""

import gc
import logging
import socket
import webbrowser
from threading import Lock
from typing import Any
from uuid import uuid4

from flask import Flask, Response, request
from jinja2 import ChoiceLoader, Environment, PackageLoader
from pydantic import Field
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, make_server

from interp.explorer.state import Explorer
from interp.figures.attention_view import circuitsvis_script
from interp.runs import Run
from interp.support.console import OUT_OF_MEMORY, is_out_of_memory, say
from interp.support.fields import Seed
from interp.support.settings import Settings
from probes import InputError

HOST = "127.0.0.1"
MAX_REQUEST_BYTES = 2**17

_TEMPLATES = Environment(
    loader=ChoiceLoader([PackageLoader("interp.explorer"), PackageLoader("interp.figures")]),
    autoescape=True,
)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; connect-src 'self'; style-src 'unsafe-inline'; img-src data:; "
        "script-src 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


class _SampleRequest(Settings):
    length: int = Field(ge=1)
    seed: Seed


class _ObserveRequest(Settings):
    text: str
    step: int
    cut: list[str] = Field(default_factory=list)
    layer: int | None = None
    query: int | None = None


class _VerdictRequest(Settings):
    step: int


def make_app(run: Run, device: str = "cpu") -> Flask:
    """The explorer of a run, as a Flask app."""
    # No static folder, so no path is ever looked up on disk.
    app = Flask(__name__, static_folder=None)
    # The Host check stops a web page from reaching this server by rebinding its own name.
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES)
    explorer = Explorer(run, device)
    one_at_a_time = Lock()
    identity = uuid4().hex
    page = _TEMPLATES.get_template("explorer.html").render(
        name=run.origin.name,
        assumptions=explorer.assumptions,
        setting=explorer.setting() | {"server": identity},
        circuitsvis=circuitsvis_script(),
    )

    @app.before_request
    def refuse_an_earlier_servers_page() -> dict[str, Any] | None:
        """Its title and labels may be those of another run."""
        if request.headers.get("X-Explorer", identity) != identity:
            return {"restarted": True}
        return None

    @app.get("/")
    def index() -> str:
        return page

    @app.post("/sample")
    def sample() -> dict[str, Any]:
        asked = _SampleRequest.parse(request.get_json(), "The request")
        with one_at_a_time:
            return {"text": explorer.sample(asked.length, asked.seed)}

    @app.post("/observe")
    def observe() -> dict[str, Any]:
        asked = _ObserveRequest.parse(request.get_json(), "The request")
        # Hooks are put on the model itself, so two passes must not overlap.
        with one_at_a_time:
            return explorer.observe(asked.text, asked.step, asked.cut, asked.layer, asked.query)

    @app.post("/verdict")
    def verdict() -> dict[str, Any]:
        asked = _VerdictRequest.parse(request.get_json(), "The request")
        with one_at_a_time:
            return {"verdict": explorer.verdict(asked.step)}

    @app.post("/transitions")
    def transitions() -> dict[str, Any]:
        # As with the others, only JSON is taken, which no other site's form can send.
        request.get_json()
        with one_at_a_time:
            return {"marks": explorer.transitions.advance()}

    @app.errorhandler(InputError)
    def explain(error: InputError) -> dict[str, Any]:
        # A half-typed sequence is ordinary, and a browser logs any other status as an error.
        return {"error": str(error)}

    @app.errorhandler(RecursionError)
    def too_deep(_: RecursionError) -> tuple[dict[str, Any], int]:
        return {"error": "The request is nested too deeply."}, 400

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> tuple[dict[str, Any], int]:
        if is_out_of_memory(getattr(error, "original_exception", None)):
            return {"error": OUT_OF_MEMORY}, 503
        if error.code == 413:
            limit = f"the limit of {MAX_REQUEST_BYTES:,} bytes"
            return {"error": f"The request is over {limit}. Use a shorter sequence."}, 413
        return {"error": error.description}, error.code or 500

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app


def listen(run: Run, port: int, device: str = "cpu") -> BaseWSGIServer:
    """A server that is bound to the port, and not yet serving."""
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    try:
        # Bound here, because werkzeug would exit the process on a port in use.
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Try --port 0.") from None
    with listener:
        app = make_app(run, device)
        # One sweep of the collector over all that was imported would stall a request.
        gc.freeze()
        return make_server(HOST, port, app, threaded=True, fd=listener.fileno())


def serve(run: Run, port: int, open_page: bool, device: str) -> None:
    """Serve the explorer until Ctrl+C."""
    server = listen(run, port, device)
    address = f"http://{HOST}:{server.port}/"
    say(f"Exploring at {address} (Ctrl+C stops it).")
    if open_page:
        webbrowser.open(address)
    server.serve_forever()
