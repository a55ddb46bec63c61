"""Child processes that do not outlive their parent."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

REGIE = (sys.executable, "-P", "-m", "regie")
"""The command line, from this very installation."""

_PR_SET_PDEATHSIG = 1


def spawn(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """In a session of its own, so that Ctrl-C reaches only the parent, which stops its children in order.

    On Linux the child is killed when the thread that started it ends, even by kill -9.
    """
    if sys.platform == "linux":
        prctl = ctypes.CDLL(None).prctl
        options["preexec_fn"] = lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)


def stop(*processes: "subprocess.Popen[bytes]", patience: float = 10) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.wait(patience)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
