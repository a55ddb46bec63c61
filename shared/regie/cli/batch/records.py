"""Reads JSON Lines and CSV, as editors and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from regie.cli.terminal import printable
from regie.errors import SetupError
from regie.media.text import to_utf8
from regie.wire import jsontext

_INPUT_NAMES = ("input", "prompt", "text", "question", "message")
_JSON_SUFFIXES, _TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
_NO_DELIMITER = "\x1f"
"""For a single column, whose commas and semicolons a spreadsheet may leave unquoted."""
_DELIMITERS = (_NO_DELIMITER, ",", ";", "\t", "|")
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)


class BadInputError(SetupError):
    def __init__(self, where: str, fault: str) -> None:
        super().__init__(printable(f"{where}: {fault.rstrip('.')}. Nothing was spent."))


class Record(NamedTuple):
    where: str
    fields: dict[str, Any]


def read(path: Path, column: str | None) -> Iterator[Record]:
    text, suffix = _text_of(path), path.suffix.lower()
    is_json = suffix in _JSON_SUFFIXES or (suffix not in _TABLE_SUFFIXES and text.lstrip().startswith(("{", "[")))
    return _json_records(path, text, column) if is_json else _rows(path, text, column)


def named(names: Collection[str], *wanted: str) -> str | None:
    """The first of the wanted names that is there, in any case."""
    return next((name for one in wanted for name in names if name.strip().lower() == one.strip().lower()), None)


def input_field(names: Collection[str], column: str | None) -> str | None:
    return named(names, column) if column else named(names, *_INPUT_NAMES)


def no_input(names: Collection[str], column: str | None) -> str:
    return f"there is no {column or 'input'!r} among {', '.join(map(repr, names))[:300]}. Name the input with --column"


def _text_of(path: Path) -> str:
    content = path.read_bytes()
    if content.startswith(b"PK\x03\x04"):
        raise BadInputError(str(path), "this is a workbook or an archive. Save it as CSV, or give a folder")
    text = content.decode(errors="replace")
    if text.encode() != content or "\0" in text:
        if (utf8 := to_utf8(content)) is None:
            raise BadInputError(str(path), "this is not text. For documents, give their folder")
        text = utf8.decode()
    return re.sub(r"\r+\n|\r", "\n", text).lstrip("\ufeff").rstrip("\x1a")


def _json_records(path: Path, text: str, column: str | None) -> Iterator[Record]:
    for where, value in _json_values(path, text):
        if not isinstance(value, dict | str):
            raise BadInputError(where, 'an item is a string, or an object such as {"input": "…"}')
        yield Record(where, value if isinstance(value, dict) else {column or "input": value})


def _json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """One for each line, unless the whole file is one array."""
    if text.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            whole = jsontext.loads(text.encode())
            yield from ((f"{path}, item {number}", value) for number, value in enumerate(whole, 1))
            return
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.lstrip("\ufeff").strip():  # Files that were joined keep their byte order marks.
            where = f"{path}, line {number}"
            try:
                yield where, jsontext.loads(line.encode())
            except (ValueError, RecursionError) as error:
                raise BadInputError(where, f"this is not JSON: {getattr(error, 'msg', error)}") from None


def _rows(path: Path, text: str, column: str | None) -> Iterator[Record]:
    csv.field_size_limit(len(text) + 1)
    if declared := _DECLARED.match(text):
        text = text[declared.end() - 1 :]  # Its line stays, empty, so that the others keep their numbers.
    rows = _cells(path, text, declared[1] if declared else _delimiter(text, column))
    where, header = next(rows, (str(path), []))
    names = [name.strip() or f"column {number}" for number, name in enumerate(header, 1)]
    if names and not input_field(names, column):
        raise BadInputError(where, f"in the header, {no_input(names, column)}")
    if twice := [name for name in names if names.count(name) > 1]:
        raise BadInputError(where, f"two columns are named {twice[0]!r}")
    for where, cells in rows:
        if any(map(str.strip, cells[len(names) :])):
            raise BadInputError(
                where, f"it has {len(cells)} cells, and the header {len(names)}. A quote may be missing"
            )
        cells += [""] * (len(names) - len(cells))
        yield Record(
            where, {name: cell for name, cell, given in zip(names, cells, header, strict=False) if given or cell}
        )


def _delimiter(text: str, column: str | None) -> str:
    """The one under which the header has the input's column, or else the most columns."""
    header = next((line for line in text.split("\n") if line.strip(" \t,;|")), "")

    def fit(delimiter: str) -> tuple[bool, int]:
        names = next(csv.reader([header], delimiter=delimiter, skipinitialspace=True), [])
        return bool(input_field(names, column)), len(names)

    return max(_DELIMITERS, key=fit)


def _cells(path: Path, text: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """The rows that are not blank."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        where = f"{path}, line {reader.line_num + 1}"
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error as error:
            raise BadInputError(where, f"its quotes do not match ({error})") from None
        if any(map(str.strip, cells)):
            yield where, [cell.strip() for cell in cells]
