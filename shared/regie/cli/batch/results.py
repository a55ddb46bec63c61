"""A batch's results on disk: a line for each item, and beside them a hidden file that leads back to the batch."""

import os
import secrets
import stat
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from regie.cli.batch.sources import state_file
from regie.errors import SetupError
from regie.wire.history import CUT_SHORT
from regie.wire.states import Status
from regie.wire.views import ResultView


class _State(Struct):
    work: dict[str, str]
    """By each item's id, a digest of it and the agent."""
    key: str
    """The batch's idempotency key. It is on disk before the server hears of it."""
    batch_id: str | None = None
    """It is on disk before the batch starts."""


class _Line(Struct):
    item: str
    status: Status
    batch_id: str
    cursor: str
    stop_reason: str | None = None


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._latest: dict[str, _Line] = {}
        if state := self._read_state():
            self.tidy()
        elif path.exists() and path.stat().st_size:
            raise self.of_other_work()
        self.state = state or _State({}, "")

    @property
    def statuses(self) -> dict[str, Status]:
        return {item: line.status for item, line in self._latest.items() if item in self.state.work}

    @property
    def cut_short(self) -> int:
        """How many answers the model had no room to finish."""
        return sum(self._latest[item].stop_reason in CUT_SHORT for item in self.statuses)

    def of_other_work(self, advice: str = "") -> SetupError:
        fault = f"{self.path} has the results of other input, or of another agent."
        return SetupError(f"{fault} Delete it, or pass --out. {advice}".strip())

    def cursor(self, batch_id: str) -> str:
        """That of the last result which it has of this batch."""
        return str(max((int(line.cursor) for line in self._latest.values() if line.batch_id == batch_id), default=0))

    def begin(self, work: dict[str, str]) -> None:
        """Get ready for a new batch. Items that have changed lose their results."""
        self.tidy(without={item for item, digest in work.items() if self.state.work.get(item) != digest})
        self._save(_State(work, secrets.token_hex(16)))

    def follow(self, batch_id: str) -> None:
        self._save(_State(self.state.work, self.state.key, batch_id))

    def add(self, result: ResultView) -> None:
        line = msgspec.json.encode({"item": result.item} | msgspec.to_builtins(result)) + b"\n"
        with self.path.open("ab") as file:
            file.write(line)
        self._latest[result.item] = msgspec.json.decode(line, type=_Line)

    def tidy(self, without: Container[str] = ()) -> None:
        """Keep only each item's last result, and no line that a kill has cut short."""
        last = {line.item: (number, line) for number, _, line in self._lines() if line.item not in without}
        self._latest, kept = {item: line for item, (_, line) in last.items()}, {number for number, _ in last.values()}
        _replace(self.path, (text for number, text, _ in self._lines() if number in kept))

    def _lines(self) -> Iterator[tuple[int, bytes, _Line]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, text in enumerate(file, 1):
                try:
                    line = msgspec.json.decode(text.removeprefix(b"\xef\xbb\xbf"), type=_Line)
                except msgspec.DecodeError:
                    if text.endswith(b"\n") and text.strip():
                        raise SetupError(f"{self.path}, line {number}: this is not a result.") from None
                else:
                    yield number, text.rstrip() + b"\n", line

    def _save(self, state: _State) -> None:
        self.state = state
        _replace(state_file(self.path), [msgspec.json.encode(state)])

    def _read_state(self) -> _State | None:
        try:
            return msgspec.json.decode(state_file(self.path).read_bytes(), type=_State)
        except (FileNotFoundError, msgspec.DecodeError):
            return None


def _replace(path: Path, parts: Iterable[bytes]) -> None:
    """Write a file whole or not at all, and keep its mode."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with (draft := path.with_name(f".{path.name}.new")).open("wb") as file:
        if path.exists():
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
