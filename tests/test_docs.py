"""The Python in the docs runs, and prints what they say."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    path
    for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if "```python" in path.read_text(encoding="utf-8")
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_a_pages_python_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    blocks = r"```python\n(.*?)```\n(?:\n```output\n(.*?)```)?"
    for block, output in re.findall(blocks, page.read_text(encoding="utf-8"), re.DOTALL):
        # A line that ends in a quoted comment states its own result.
        exec(re.sub(r"(?m)^( *)(\S.*)  # ('\w[\w -]*')$", r"\1assert \2 == \3", block), names)
        printed = capsys.readouterr().out
        assert not output or printed == output
    assert {"interp", "probes"} & {*names}
