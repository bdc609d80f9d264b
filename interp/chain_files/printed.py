"""What Python, R and MATLAB print, turned into plain rows."""

import re
from typing import Any

from interp.chain_files.cells import guess_delimiter, is_word
from interp.support.files import parse_json
from probes import InputError

_PROMPTS = re.compile(r"\A((>+|julia>|In \[\d+\]:) .*\n+)*(Out\[\d+\]:)?")
_SHORTENED = "It was printed with '...' in place of some entries. Save all of them."

# Literals: JSON, and arrays in brackets.
_TOP_COMMENTS = re.compile(r"\A(#.*\n)+")
_JSON_START = re.compile(r"""\s*[\[{][\s\[{]*(["']|-?[\d.]+\s*,)""")
_ARRAY_START = re.compile(r"\s*(\w+ *= *)?([\w.]+\(\s*)?[\[{(]")
_BREAK_BETWEEN_BRACKETS = re.compile(r"[\]}] *\n\s*[\[{]")
_CODE_AROUND_ARRAY = re.compile(
    r"""\A\s*\w+\ *=                                                # an assignment
    | (np\.|torch\.)?(array|tensor|matrix|float\d+|int\d+|str_)\(   # the start of a call
    | ,\s*\w+=(\(.*?\)|[^(),]*)                                     # a keyword argument
    | \)(?!['"])                                                    # the end of a call
    """,
    re.VERBOSE,
)
_COLON_AFTER_KEY = re.compile(r"""["']:|: """)
_INNERMOST_BRACKETS = re.compile(r"[\[{]([^\[\]{}]*)[\]}]")
_ARRAY_ENTRY = re.compile(r"""'[^']*'|"[^"]*"|[^\s,]+""")

# Tables on a console.
_DECORATION = re.compile(
    r"""^\ *(\w+\ =)?\ *(\d+\u00d7\d+(\ \S+)?)?\ *$  # a name and a size
    | ^\ *\d\.\de[+-]\d+\ \*$                     # MATLAB's common factor
    | ^[-_:|+=\ ]{5,}$ | ^(\ +<\w+>)+$            # a rule or a tibble's types, under a header
    | \ \\$                                       # pandas goes on below
    """,
    re.VERBOSE | re.MULTILINE,
)
_PANDAS_SIZE = re.compile(r"\[\d+ rows x |Length: \d")
_HEADER_OVER_INDEX_NAME = re.compile(
    r"\A(?P<indent>\s*?)\S*(?P<header> +\S.*)\n(?P<index_name>[^\W\d]\w*) *\n(?=\S+ +\d)"
)
_SERIES_FOOTER = re.compile(r"dtype: \w+\s*\Z")
_SERIES_HEADER = re.compile(r"\A(\S+ +\S+) *\n")
_BLANK_FIRST_NAME = re.compile(r"^ ", re.MULTILINE)
_R_UNNAMED_HEADING = re.compile(r"\[(\d+,|,\d+)\]")
_MATLAB_BLOCK_TITLE = re.compile(r"\n *Columns? \d+(?: through \d+| and \d+)?:? *(?=\n)")
_BREAK_BEFORE_INDENTED_HEADER = re.compile(r"\n(?= +(?:\[,|[^\s\[]).*\n(?:\S| +\[\d+,))")

# numpy.savetxt.
_COMMENT_OVER_ROW = re.compile(r"(?:#.*\n)*(?P<line>#[ \xa0]?(?P<comment>.*))\n(?P<row>[^#].*)")
_DELIMITED_NAMES = re.compile(r"[^\W\d]\w*[,;\t]\S")
_TITLE_WORDS = re.compile(
    r"\b(matri|transit|chain|markov|probab|kernel|(counts|seed|data|my|the|of|for|from|by)\b)",
    re.IGNORECASE,
)


def is_json_file(path: str) -> bool:
    """Whether its name says that it holds JSON or JSON lines."""
    return path.lower().endswith((".json", ".jsonl"))


def parse_literal(text: str, path: str, lines_are_rows: bool = False) -> Any:
    """The content of JSON, of JSON lines or of an array in brackets. None for any other text."""
    text = _TOP_COMMENTS.sub("", _PROMPTS.sub("", text, count=1))
    is_json = is_json_file(path) or _JSON_START.match(text)
    if not (is_json or _ARRAY_START.match(text)):
        return None
    as_json = text if '"' in text else text.replace("'", '"')
    if _BREAK_BETWEEN_BRACKETS.search(text):
        lines = filter(str.strip, as_json.split("\n"))
        as_json = f"[{','.join(lines)}]"
    try:
        return parse_json(as_json)
    except InputError:
        rows = _bracketed_rows(text, lines_are_rows)
        if rows is None and is_json:
            raise
        return rows


def _bracketed_rows(text: str, lines_are_rows: bool) -> list[list[str]] | None:
    if "[" not in text:
        text = text.replace("(", "[").replace(")", "]")
    text = _CODE_AROUND_ARRAY.sub("", text)
    is_balanced = text.count("[") == text.count("]") and text.count("{") == text.count("}")
    outside_rows = _INNERMOST_BRACKETS.sub("", text).strip("[]{},;. \n")
    if not is_balanced or outside_rows or _COLON_AFTER_KEY.search(text):
        return None
    if "..." in text:
        raise InputError(_SHORTENED)
    rows = _INNERMOST_BRACKETS.findall(text)
    if len(rows) == 1:
        # MATLAB's [1 2; 3 4].
        (matrix,) = rows
        if lines_are_rows:
            matrix = matrix.replace("\n", ";")
        rows = list(filter(str.strip, matrix.split(";")))
    cells = [_ARRAY_ENTRY.findall(row) for row in rows]
    if all(len(row) <= 1 for row in cells):
        return None
    return [[cell.strip("'\"") for cell in row] for row in cells]


def plain_table(text: str) -> str:
    """A printed table, with one line for its header and one for each row."""
    if " ... " in text and _PANDAS_SIZE.search(text):
        raise InputError(_SHORTENED)
    text = _DECORATION.sub("", _PROMPTS.sub("", text, count=1))
    # pandas puts the name of the index on a line of its own.
    text = _HEADER_OVER_INDEX_NAME.sub(r"\g<indent>\n\g<index_name>\g<header>\n", text)
    if _SERIES_FOOTER.search(text[-99:]):
        # A Series has no header over its values, and leaves a repeated name blank.
        text = _SERIES_HEADER.sub(r"\1 0\n", text)
        text = _BLANK_FIRST_NAME.sub('"" ', text)
        text = text.rstrip().rpartition("\n")[0]
    if blocks := _blocks_of_columns(text):
        if len(set(map(len, blocks))) > 1:
            raise InputError("It is printed in blocks of columns, which differ in their rows.")
        text = "\n".join(map(" ".join, zip(*blocks, strict=True)))
    return _R_UNNAMED_HEADING.sub("", text)


def _blocks_of_columns(text: str) -> list[list[str]]:
    """The lines of each block of a table that was too wide for the console; else nothing."""
    _, *blocks = _MATLAB_BLOCK_TITLE.split("\n" + text)
    if blocks:
        return [list(filter(str.strip, block.split("\n"))) for block in blocks]
    # R and pandas indent each block's header, and repeat the names of the rows.
    _, *blocks = _BREAK_BEFORE_INDENTED_HEADER.split("\n" + text)
    row_names = set()
    without_names = []
    for block in blocks:
        header, *rows = (line.split(None, 1) for line in block.strip().split("\n"))
        row_names.add(tuple(row[0] for row in rows if row))
        without_names.append([" ".join(header), *(row[-1] for row in rows if row)])
    if len(blocks) < 2 or len(row_names) > 1:
        return []
    return [blocks[0].rstrip().split("\n"), *without_names[1:]]


def with_commented_header(text: str, header: bool | None, notes: list[str]) -> str:
    """Uncomment the header that numpy.savetxt writes, unless it looks like a title."""
    found = _COMMENT_OVER_ROW.match(text)
    if header is False or not found:
        return text
    comment = found["comment"]
    if not _DELIMITED_NAMES.match(comment):
        # One line alone is too few to show a delimiter.
        delimiter = guess_delimiter([found["row"]] * 2)
        cells = found["row"].split(delimiter)
        names = comment.replace(",", " ").split()
        are_names = all(map(is_word, names)) and not _TITLE_WORDS.search(comment)
        fit_the_row = len(names) == len(cells) and not any(map(is_word, cells))
        if not (header or (are_names and fit_the_row)):
            return text
        notes.append(f"The comment {comment!r} was taken for labels (header=false drops it).")
        comment = (delimiter or " ").join(names)
    return text[: found.start("line")] + comment + text[found.end("line") :]
