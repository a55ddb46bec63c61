"""`regie chat` as a user runs it."""

import fcntl
import os
import pty
import re
import select
import signal
import subprocess
import termios

import psutil

from regie.runtime import children
from tests.support.fleet import clean_environment
from tests.support.waiting import eventually

CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
CTRL_C, CTRL_D = "\x03", "\x04"


class Terminal:
    """`regie chat` on a real pseudo-terminal."""

    def __init__(self, folder, *arguments):
        self._master, self._slave = pty.openpty()
        termios.tcsetwinsize(self._slave, (24, 200))
        self.process = subprocess.Popen(
            [*children.REGIE, "chat", *arguments],
            env=clean_environment() | {"TERM": "xterm-256color"},
            cwd=folder,
            stdin=self._slave,
            stdout=self._slave,
            stderr=self._slave,
            start_new_session=True,
            preexec_fn=self._take_over,
        )
        self.raw, self._seen = b"", 0

    @staticmethod
    def _take_over():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell's background job inherits it ignored.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.text[-3000:])
        os.close(self._master)
        os.close(self._slave)

    @property
    def text(self):
        while select.select([self._master], [], [], 0)[0]:
            self.raw += os.read(self._master, 65536)
        return CONTROL.sub("", self.raw.decode(errors="replace"))

    def expect(self, text):
        self._seen = eventually(lambda: self.text.find(text, self._seen) + 1) - 1 + len(text)

    def press(self, keys):
        os.write(self._master, keys.encode())

    def interrupt(self):
        """Python misses a Ctrl-C that falls between showing a prompt and waiting at it."""
        eventually(lambda: psutil.Process(self.process.pid).status() == psutil.STATUS_SLEEPING)
        self.press(CTRL_C)

    def answer(self, prompt, line):
        self.expect(prompt)
        self.press(f"{line}\r")

    def say(self, line):
        self.answer("\n> ", line)

    def leave(self):
        self.expect("\n> ")
        self.press(CTRL_D)
        self.expect("Continue with --thread")
        assert self.process.wait(20) == 0


def piped(folder, lines, *arguments, **environment):
    command, environment = [*children.REGIE, "chat", *arguments], clean_environment() | environment
    return subprocess.run(command, input=lines, env=environment, cwd=folder, capture_output=True, text=True, timeout=60)
