"""What Python, R and MATLAB print, turned into plain rows."""

import re
from typing import Any

from interp.support.files import parse_json
from probes import InputError

_JSON = re.compile(r"""\s*[\[{][\s\[{]*(["']|-?[\d.]+\s*,)""")
_PROMPTS = re.compile(r"\A((>+|julia>|In \[\d+\]:) .*\n+)*(Out\[\d+\]:)?")
_ARRAY = re.compile(r"\s*(\w+ *= *)?([\w.]+\(\s*)?[\[{(]")
_CALLS = re.compile(
    r"""\A\s*\w+\ *=|(np\.|torch\.)?(array|tensor|matrix|float\d+|int\d+|str_)\(
    |,\s*\w+=(\(.*?\)|[^(),]*)|\)(?!['"])""",
    re.VERBOSE,
)
_ROW = re.compile(r"[\[{]([^\[\]{}]*)[\]}]")
_DECORATION = re.compile(
    r"""^\ *(\w+\ =)?\ *(\d+\u00d7\d+(\ \S+)?)?\ *$  # a name and a size
    | ^\ *\d\.\de[+-]\d+\ \*$                     # MATLAB's common factor
    | ^[-_:|+=\ ]{5,}$ | ^(\ +<\w+>)+$            # a rule or a tibble's types, under a header
    | \ \\$                                       # pandas goes on below
    """,
    re.VERBOSE | re.MULTILINE,
)
_SHORTENED = "It was printed with '...' in place of some entries. Save all of them."


def parse_literal(text: str, path: str, lines_are_rows: bool = False) -> Any:
    """The content of JSON, of JSON lines or of an array in brackets. None for any other text."""
    text = re.sub(r"\A(#.*\n)+", "", _PROMPTS.sub("", text, count=1))
    is_json = path.lower().endswith((".json", ".jsonl")) or _JSON.match(text)
    if not (is_json or _ARRAY.match(text)):
        return None
    joined = text if '"' in text else text.replace("'", '"')
    if re.search(r"[\]}] *\n\s*[\[{]", text):
        joined = "[" + ",".join(filter(str.strip, joined.split("\n"))) + "]"
    try:
        return parse_json(joined)
    except InputError:
        if (rows := _bracketed_rows(text, lines_are_rows)) is None and is_json:
            raise
        return rows


def _bracketed_rows(text: str, lines_are_rows: bool) -> list[list[str]] | None:
    if "[" not in text:
        text = text.replace("(", "[").replace(")", "]")
    text = _CALLS.sub("", text)
    is_whole = text.count("[") == text.count("]") and text.count("{") == text.count("}")
    has_keys = re.search(r"""["']:|: """, text)
    if not is_whole or has_keys or _ROW.sub("", text).strip("[]{},;. \n"):
        return None
    if "..." in text:
        raise InputError(_SHORTENED)
    rows = _ROW.findall(text)
    if len(rows) == 1:
        rows = [*filter(str.strip, re.split("[;\n]" if lines_are_rows else ";", rows[0]))]
    cells = [re.findall(r"""'[^']*'|"[^"]*"|[^\s,]+""", row) for row in rows]
    has_rows = any(len(row) > 1 for row in cells)
    return [[cell.strip("'\"") for cell in row] for row in cells] if has_rows else None


def plain_table(text: str) -> str:
    """A printed table, with one line for its header and one for each row."""
    if " ... " in text and re.search(r"\[\d+ rows x |Length: \d", text):
        raise InputError(_SHORTENED)
    text = _DECORATION.sub("", _PROMPTS.sub("", text, count=1))
    # pandas puts the name of the index on a line of its own.
    text = re.sub(r"\A(\s*?)\S*( +\S.*)\n([^\W\d]\w*) *\n(?=\S+ +\d)", r"\1\n\3\2\n", text)
    if re.search(r"dtype: \w+\s*\Z", text[-99:]):
        # A Series has no header over its values, and leaves a repeated name blank.
        text = re.sub(r"(?m)^ ", '"" ', re.sub(r"\A(\S+ +\S+) *\n", r"\1 0\n", text))
        text = text.rstrip().rpartition("\n")[0]
    if blocks := _blocks_of_columns(text):
        if len({*map(len, blocks)}) > 1:
            raise InputError("It is printed in blocks of columns, which differ in their rows.")
        text = "\n".join(map(" ".join, zip(*blocks, strict=True)))
    # R prints [1,] and [,1] for a row and a column that have no name.
    return re.sub(r"\[(\d+,|,\d+)\]", "", text)


def _blocks_of_columns(text: str) -> list[list[str]]:
    """The lines of each block of a table that was too wide for the console; else nothing."""
    _, *blocks = re.split(r"\n *Columns? \d+(?: through \d+| and \d+)?:? *(?=\n)", "\n" + text)
    if blocks:
        return [[*filter(str.strip, block.split("\n"))] for block in blocks]
    # R and pandas indent each block's header, and repeat the names of the rows.
    _, *blocks = re.split(r"\n(?= +(?:\[,|[^\s\[]).*\n(?:\S| +\[\d+,))", "\n" + text)
    parts = [[line.split(None, 1) for line in block.strip().split("\n")] for block in blocks]
    if len(parts) < 2 or len({tuple(row[0] for row in part[1:] if row) for part in parts}) > 1:
        return []
    later = [[" ".join(part[0]), *(row[-1] for row in part[1:] if row)] for part in parts[1:]]
    return [blocks[0].rstrip().split("\n"), *later]
