"""A batch's results on disk: a line for each item, and beside them a hidden file that leads back to the batch."""

import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from regie.cli.batch.sources import state_file
from regie.errors import SetupError
from regie.wire.states import Status
from regie.wire.views import ResultView


class _State(Struct):
    work: str
    """A digest of the agent and the items."""
    key: str
    """The batch's idempotency key. It is on disk before the server hears of it."""


class _Line(Struct):
    item: str
    status: Status
    batch_id: str
    cursor: str


class Results:
    def __init__(self, path: Path, work: str) -> None:
        self.path, self._work = path, work
        self._latest: dict[str, _Line] = {}
        state = self._read_state()
        if state and state.work == work:
            self.key = state.key
            self.tidy()
        elif path.exists() and path.stat().st_size:
            raise SetupError(f"{path} has the results of other input, or of another agent. Delete it, or pass --out.")
        else:
            self.renew_key()

    @property
    def statuses(self) -> dict[str, Status]:
        return {item: line.status for item, line in self._latest.items()}

    def cursor(self, batch_id: str) -> str:
        """That of the last result which it has of this batch."""
        return str(max((int(line.cursor) for line in self._latest.values() if line.batch_id == batch_id), default=0))

    def renew_key(self) -> None:
        self.key = secrets.token_hex(16)
        _replace(state_file(self.path), [msgspec.json.encode(_State(self._work, self.key))])

    def add(self, result: ResultView) -> None:
        line = msgspec.json.encode({"item": result.item} | msgspec.to_builtins(result)) + b"\n"
        with self.path.open("ab") as file:
            file.write(line)
        self._latest[result.item] = msgspec.json.decode(line, type=_Line)

    def tidy(self) -> None:
        """Keep only each item's last result, and no line that a kill has cut short."""
        last = {line.item: (number, line) for number, _, line in self._lines()}
        self._latest, kept = {item: line for item, (_, line) in last.items()}, {number for number, _ in last.values()}
        _replace(self.path, (text for number, text, _ in self._lines() if number in kept))

    def _lines(self) -> Iterator[tuple[int, bytes, _Line]]:
        self.path.touch()
        with self.path.open("rb") as file:
            for number, text in enumerate(file, 1):
                try:
                    line = msgspec.json.decode(text.removeprefix(b"\xef\xbb\xbf"), type=_Line)
                except msgspec.DecodeError:
                    if text.endswith(b"\n") and text.strip():
                        raise SetupError(f"{self.path}, line {number}: this is not a result.") from None
                else:
                    yield number, text.rstrip() + b"\n", line

    def _read_state(self) -> _State | None:
        try:
            return msgspec.json.decode(state_file(self.path).read_bytes(), type=_State)
        except (FileNotFoundError, msgspec.DecodeError):
            return None


def _replace(path: Path, parts: Iterable[bytes]) -> None:
    """Write a file whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with (draft := path.with_name(f".{path.name}.new")).open("wb") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
