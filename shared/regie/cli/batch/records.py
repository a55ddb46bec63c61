"""Reads JSON Lines and CSV, as editors and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from regie.cli.batch.decoding import text_of
from regie.cli.batch.faults import BadInputError, warn
from regie.wire import jsontext

_INPUT_NAMES = ("input", "prompt", "text", "question", "message")
_JSON_SUFFIXES, _TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
_NO_DELIMITER = "\x1f"
"""For a single column, whose commas and semicolons a spreadsheet may leave unquoted."""
_DELIMITERS = (_NO_DELIMITER, ",", ";", "\t", "|")
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)


class Record(NamedTuple):
    where: str
    fields: dict[str, Any]


def read(path: Path, column: str | None, encoding: str | None) -> Iterator[Record]:
    text, suffix = text_of(path, encoding), path.suffix.lower()
    is_json = suffix in _JSON_SUFFIXES or (suffix not in _TABLE_SUFFIXES and text.lstrip().startswith(("{", "[")))
    return _json_records(path, text, column) if is_json else _rows(path, text, column)


def named(names: Collection[str], *wanted: str) -> str | None:
    """The first of the wanted names that is there, in any case."""
    return next((name for one in wanted for name in names if name.strip().lower() == one.strip().lower()), None)


def input_field(names: Collection[str], column: str | None) -> str | None:
    return named(names, column) if column else named(names, *_INPUT_NAMES)


def no_input(names: Collection[str], column: str | None) -> str:
    return f"there is no {column or 'input'!r} among {', '.join(map(repr, names))[:300]}. Name the input with --column"


def _json_records(path: Path, text: str, column: str | None) -> Iterator[Record]:
    for where, value in _json_values(path, text):
        if not isinstance(value, dict | str):
            raise BadInputError(where, 'an item is a string, or an object such as {"input": "…"}')
        yield Record(where, value if isinstance(value, dict) else {column or "input": value})


def _json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """One for each line, unless the whole file is one array."""
    if text.lstrip().startswith("["):
        yield from ((f"{path}, item {number}", value) for number, value in enumerate(_json(path, text, 1), 1))
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.lstrip("\ufeff").strip():  # Files that were joined keep their byte order marks.
            yield f"{path}, line {number}", _json(path, line, number)


def _json(path: Path, text: str, first_line: int) -> Any:
    try:
        return jsontext.loads(text.encode())
    except json.JSONDecodeError as error:
        before = text[: error.pos]
        if text.startswith(("]", "}"), error.pos):  # The fault is what precedes it, such as a comma.
            before = before.rstrip()
        line, fault = first_line + before.count("\n"), error.msg
    except (ValueError, RecursionError) as error:
        line, fault = first_line, str(error)
    raise BadInputError(f"{path}, line {line}", f"this is not JSON: {fault}")


def _rows(path: Path, text: str, column: str | None) -> Iterator[Record]:
    text = text.replace("\n\ufeff", "\n")  # Files that were joined keep their byte order marks, and their headers.
    csv.field_size_limit(len(text) + 1)
    if declared := _DECLARED.match(text):
        text = text[declared.end() - 1 :]  # Its line stays, empty, so that the others keep their numbers.
    delimiter = declared[1] if declared else _delimiter(text, column)
    if delimiter == "\t" or (delimiter == _NO_DELIMITER and path.suffix.lower() == ".tsv"):
        text = _quote_cells(text, delimiter)
    rows = _cells(path, text, delimiter)
    where, header = next(rows, (str(path), []))
    names = _names(where, header, column)
    for where, cells in rows:
        if any(cells[len(names) :]):
            raise BadInputError(
                where, f"it has {len(cells)} cells, and the header {len(names)}. A quote may be missing"
            )
        if cells == header:
            warn(where, "this repeats the header, and is passed over.")
            continue
        cells += [""] * (len(names) - len(cells))
        yield Record(
            where, {name: cell for name, cell, given in zip(names, cells, header, strict=False) if given or cell}
        )


def _names(where: str, header: list[str], column: str | None) -> list[str]:
    """One for each column. A name that is missing or repeated gets the column's number."""
    used = input_field(header, column), named(header, "id")
    names: list[str] = []
    for number, name in enumerate(header, 1):
        if name in names and name in used:
            raise BadInputError(where, f"two columns are named {name!r}")
        names.append(f"{name} (column {number})" if name in names else name or f"column {number}")
    if names and not input_field(names, column):
        raise BadInputError(where, f"in the header, {no_input(names, column)}")
    return names


def _delimiter(text: str, column: str | None) -> str:
    """The one under which the header has the input's column, or else the most columns."""
    header = next((line for line in text.split("\n") if line.strip(" \t,;|")), "")

    def fit(delimiter: str) -> tuple[bool, int]:
        names = next(csv.reader([header], delimiter=delimiter, skipinitialspace=True), [])
        return bool(input_field(names, column)), len(names)

    return max(_DELIMITERS, key=fit)


def _quote_cells(text: str, delimiter: str) -> str:
    """Make TSV strict. Spreadsheets quote its cells, but to other programs a quote is a character like any other.

    A cell counts as quoted if it is so from end to end. If every line is a whole row, none reaches into the next.
    """
    widths = {line.count(delimiter) for line in text.split("\n") if line.strip()}
    ends = f"{delimiter}\n"
    inside = f'[^"{ends}]' if len(widths) == 1 and widths != {0} else '[^"]'
    cell = f'( *"(?:{inside}|"")*+")(?![^{ends}])|[^{ends}]+'
    return re.sub(cell, lambda found: found[1] or '"' + found[0].replace('"', '""') + '"', text)


def _cells(path: Path, text: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """The rows that are not blank."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    where, long_rows = f"{path}, line 1", []
    try:
        for cells in reader:
            if spanning := [cell for cell in cells if "\n" in cell]:
                if delimiter == "\t" and any("\t" in cell for cell in spanning):
                    raise BadInputError(where, "a quote here takes in what may be other rows. Mend it, or save as CSV")
                long_rows.append(where)
            if any(map(str.strip, cells)):
                yield where, [cell.strip() for cell in cells]
            where = f"{path}, line {reader.line_num + 1}"
    except csv.Error as error:
        raise BadInputError(where, f"its quotes do not match ({error})") from None
    if long_rows:
        warn(long_rows[0], f"a quoted cell spans several lines, which make one row. Such rows: {len(long_rows):,}.")
