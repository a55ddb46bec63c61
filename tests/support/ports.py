import itertools
import os
import socket
from contextlib import suppress

_ports = itertools.cycle(range(10000 + os.getpid() % 200 * 100, 10100 + os.getpid() % 200 * 100))


def free_port():
    """From below the ephemeral range, so that no outgoing connection takes it before its server does."""
    for port in itertools.islice(_ports, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no free port")
