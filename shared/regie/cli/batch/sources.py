"""Reads a batch's items from a JSON Lines file, a CSV or a folder of documents."""

import base64
import mimetypes
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from regie.cli.batch import records
from regie.cli.batch.faults import BadInputError, warn
from regie.cli.batch.records import Record
from regie.wire import jsontext

_LITTER = ("thumbs.db", "desktop.ini", "__macosx", "icon\r")
"""What file managers leave in a folder, beside names that start with a dot, or with the `~$` of an open document."""
_METADATA_BYTES = 16 * 1024
"""The most that the server takes."""


class Entry(NamedTuple):
    where: str
    """How to name it to the user."""
    item: dict[str, Any]


class Source:
    def __init__(
        self, path: Path, column: str | None, prompt: str | None, out: Path | None, encoding: str | None = None
    ) -> None:
        self.path, self._column, self._prompt, self._encoding = path, column, prompt, encoding
        if encoding and path.is_dir():
            raise BadInputError(str(path), "--encoding is for a file of items, not for a folder")
        whole = path.resolve() if path.is_dir() else path
        out = out or whole.parent / f"{whole.name if whole.is_dir() else whole.stem}.results.jsonl"
        if out == Path("-") or (out.exists() and not out.is_file()):
            raise BadInputError(str(out), "the results need a regular file. Name one with --out")
        self.out = Path(os.path.realpath(out))
        if self.out == path.resolve():
            raise BadInputError(str(path), "the results need another file than the input")

    def entries(self) -> Iterator[Entry]:
        """Raises BadInputError at the first that is bad."""
        seen: dict[str, str] = {}
        for where, item in self._documents() if self.path.is_dir() else self._records:
            if (earlier := seen.setdefault(item["id"], where)) != where:
                raise BadInputError(where, f"the id {item['id']!r} is that of {earlier} too")
            given = item["input"]
            if self._prompt:
                given = [*([_text(given)] if isinstance(given, str) else given), _text(self._prompt)]
            yield Entry(where, item | {"input": given})
        if not seen:
            raise BadInputError(str(self.path), "there are no items in it")

    @cached_property
    def _records(self) -> list[Entry]:
        found = records.read(self.path, self._column, self._encoding)
        entries = [Entry(record.where, self._item(record, number)) for number, record in enumerate(found, 1)]
        first_too_long: dict[str, str] = {}
        for where, item in entries:
            for name in _shed(item["metadata"]):
                first_too_long.setdefault(name, where)
        for name, where in first_too_long.items():
            warn(where, f"{name!r} is left out of the results wherever it is too long for their metadata, as here.")
        return entries

    def _item(self, record: Record, number: int) -> dict[str, Any]:
        """Fields other than the input and the id become metadata."""
        where, fields = record.where, dict(record.fields)
        if not (name := records.input_field(fields, self._column)):
            raise BadInputError(where, records.no_input(fields, self._column))
        given = fields.pop(name)
        if not given or (isinstance(given, str) and given.isspace()):
            raise BadInputError(where, f"{name} is empty")
        if not isinstance(given, str | list):
            raise BadInputError(where, f"{name} must be text, or a list of blocks")
        item_id = fields.pop(id_field) if (id_field := records.named(fields, "id")) else None
        if type(item_id) not in (str, int, type(None)) or not str(item_id).strip():
            raise BadInputError(where, "the id must be some text, or a whole number")
        if isinstance(fields.get("metadata"), dict | None):
            fields |= fields.pop("metadata", None) or {}
        return {"id": str(number if item_id is None else item_id).strip(), "input": given, "metadata": fields}

    def _documents(self) -> Iterator[Entry]:
        for file in _files(self.path):
            if file.resolve() == self.out or state_file(file.resolve()).exists():  # The results of some batch.
                continue
            name, where = jsontext.mend(file.relative_to(self.path).as_posix()), str(file)
            if not (data := base64.b64encode(file.read_bytes()).decode()):
                raise BadInputError(where, "the file is empty")
            source = {"type": "base64", "media_type": mimetypes.guess_type(file.name)[0] or "", "data": data}
            yield Entry(where, {"id": name, "input": [{"type": "document", "source": source, "title": name}]})


def state_file(out: Path) -> Path:
    return out.with_name(f".{out.name}.batch")


def _shed(metadata: dict[str, Any]) -> Iterator[str]:
    """Remove the longest fields until the rest fit, and name them."""
    while len(msgspec.json.encode(metadata)) > _METADATA_BYTES:
        longest = max(metadata, key=lambda name: len(msgspec.json.encode(metadata[name])))
        del metadata[longest]
        yield longest


def _files(folder: Path) -> Iterator[Path]:
    """Those of its subfolders too, in the order of their names."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~$")) or path.name.lower() in _LITTER:
            continue
        if path.is_dir():
            yield from _files(path)
        elif path.is_file():
            yield path
        else:
            raise BadInputError(str(path), "this is not a file, or it is a broken link")


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
