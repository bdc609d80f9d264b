"""`python -m interp.report`."""

import webbrowser
from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from interp.cli.app import importing, new_app, plain_errors
from interp.cli.options import (
    Bos,
    Checkpoint,
    ConfigFile,
    Device,
    Length,
    Model,
    Source,
    Tokens,
    split_tokens,
)
from interp.figures.rendering import warm_up
from interp.support.console import say

app = new_app()


@app.command()
def report(
    checkpoint: Checkpoint = None,
    output: Annotated[
        Path, Option("-o", "--output", metavar="FILE", help="The HTML file to write.")
    ] = Path("report.html"),
    json_file: Annotated[
        Path | None, Option("--json", metavar="FILE", help="Also writes the findings as JSON.")
    ] = None,
    source: Source = None,
    model: Model = None,
    config: ConfigFile = None,
    tokens: Tokens = None,
    bos: Bos = None,
    length: Length = None,
    sequences: Annotated[
        int | None, Option(metavar="N", min=2, help="Held-out sequences. Default: up to 256.")
    ] = None,
    only: Annotated[
        str | None,
        Option(metavar="TOPICS", help="Runs just these, such as algorithm,phases. Default: all."),
    ] = None,
    device: Device = "cpu",
    open_page: Annotated[bool, Option("--open", help="Opens the report in a browser.")] = False,
) -> None:
    """Find out what a model has learnt, and write it up as one offline HTML file."""
    # It starts on another core, while this one imports.
    warm_up()
    with plain_errors():
        with importing():
            from interp.report.page import FINDINGS, REPORT, build
            from interp.report.topics import checked_names
            from interp.runs import open_run
            from interp.support.outputs import check_outputs

        if only is not None:
            checked_names(only)
        outputs = [(output, REPORT)]
        if json_file is not None:
            outputs.append((json_file, FINDINGS))
        check_outputs(outputs)
        opened = open_run(checkpoint, source, config, split_tokens(tokens), bos, length, model)
        say(f"Probing {len(opened.steps)} checkpoint(s) of {checkpoint or 'the bundled run'} ...")
        if model is None:
            with importing():
                import_module("transformer_lens")
        result = build(
            opened, length=length, sequences=sequences, device=device, only=only, verbose=True
        )
        # The findings come first, so that a failure in drawing cannot lose them.
        written = [result.save_json(json_file)] if json_file else []
        page = result.save(output)
        say(f"Wrote {' and '.join(map(str, [page, *written]))}")
    if open_page:
        webbrowser.open(page.resolve().as_uri())
    if result.failures:
        raise Exit(1)
