"""What client and paced model say to each other through the server: a cue in the prompt, a stamp in each delta."""

import re
import time
from typing import NamedTuple, Self

RATE = 50
"""Deltas a second, unless a cue says otherwise."""
ENDLESS = 0

STAMP = re.compile(rb"(\d+)@(\d+)([,.])")
"""A delta's number, when it was sent, and a full stop if it is the last."""


def microseconds() -> int:
    """On a clock that all processes share."""
    return time.monotonic_ns() // 1000


def stamp(number: int, *, last: bool) -> bytes:
    return b" %d@%d%b" % (number, microseconds(), b"." if last else b",")


class Cue(NamedTuple):
    deltas: int = 1
    """An `ENDLESS` reply waits after its first delta for the model's `start`, and goes on until its `stop`."""
    interval_ms: int = 1000 // RATE
    tool_calls: int = 0
    """Turns that call the tool, before the one with the text."""
    result_characters: int = 100
    tag: int = 0
    """If set, the model notes under it when the connection closed."""
    is_refused: int = 0
    """If set, the model answers 429."""
    is_output: int = 0
    """If set, the model answers with an invoice in JSON, whole, after one interval."""

    def __str__(self) -> str:
        return f"cue({' '.join(map(str, self))})"

    @classmethod
    def last_in(cls, request: bytes) -> tuple[Self, int]:
        """The newest cue, and how many tool results follow it."""
        start = request.rindex(b"cue(") + 4
        fields = request[start : request.index(b")", start)].split()
        return cls(*map(int, fields)), request.count(b'"tool_result"', start)
