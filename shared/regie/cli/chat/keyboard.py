"""What the chat reads."""

import asyncio
import codecs
import os
import re
import readline
import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from regie.wire import jsontext

_LOCAL_MODES, _SPECIAL_KEYS = 3, 6
_ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|O.)?")
_BACKSPACES, _CTRL_U = "\x7f\b", "\x15"


def read_line(prompt: str, begun: str = "") -> str:
    readline.parse_and_bind("set enable-bracketed-paste on")  # A paste of several lines is one message.
    readline.set_startup_hook(lambda: readline.insert_text(begun))
    line = input(prompt)
    if not sys.stdin.isatty():
        print()
    return jsontext.mend(line).strip()


def read_answer(prompt: str) -> str:
    """Keys pressed before the question was on the screen do not answer it."""
    if sys.stdin.isatty():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    return read_line(prompt)


@contextmanager
def unechoed() -> Iterator[None]:
    """An echo would move the cursor under an answer that is being redrawn. Each key is passed on at once."""
    if not sys.stdin.isatty():
        yield
        return
    usual, quiet = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    quiet[_LOCAL_MODES] &= ~(termios.ECHO | termios.ICANON)
    quiet[_SPECIAL_KEYS][termios.VMIN] = 1
    termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, usual)


class Typing:
    """The line that is typed at a terminal while an answer streams. Piped input is left for the next prompt."""

    def __init__(self, on_line: Callable[[str], None]) -> None:
        self.line = ""
        self._on_line = on_line
        self._decode = codecs.getincrementaldecoder(sys.stdin.encoding)("replace").decode

    def take(self) -> str:
        line, self.line = self.line, ""
        return line

    @contextmanager
    def listening(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        if sys.stdin.isatty():
            loop.add_reader(sys.stdin, self._read)
        try:
            yield
        finally:
            loop.remove_reader(sys.stdin)

    def _read(self) -> None:
        """Lines that come together were pasted, and are one message."""
        if not (pressed := os.read(sys.stdin.fileno(), 65536)):
            asyncio.get_running_loop().remove_reader(sys.stdin)
        keys = _ESCAPES.sub("", self._decode(pressed))
        for key in keys:
            if key in _BACKSPACES:
                self.line = self.line[:-1]
            elif key == _CTRL_U:
                self.line = ""
            elif key >= " " or key in "\n\t":
                self.line += key
        if keys.endswith("\n") and (line := self.take().strip()):
            self._on_line(line)
