"""What the chat reads."""

import readline
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager

from regie.wire import jsontext

_LOCAL_MODES = 3


def read_line(prompt: str) -> str:
    readline.parse_and_bind("set enable-bracketed-paste on")  # A paste of several lines is one message.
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
    """An echo would move the cursor under an answer that is being redrawn."""
    if not sys.stdin.isatty():
        yield
        return
    usual, quiet = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    quiet[_LOCAL_MODES] &= ~termios.ECHO
    termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, usual)
