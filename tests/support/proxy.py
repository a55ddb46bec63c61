"""A TCP proxy on loopback in front of Redis or Postgres, which loses requests, replies and connections on demand."""

import socket
import threading
from contextlib import suppress


class Link:
    """One client's connection."""

    def __init__(self, client, path, judge):
        self.client, self.server = client, socket.socket(socket.AF_UNIX if isinstance(path, str) else socket.AF_INET)
        self.silent = False
        self._path, self._judge, self._reply_is_doomed = path, judge, False

    def carry(self):
        with self.client, self.server, suppress(OSError):
            self.client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.server.connect(self._path)
            replies = threading.Thread(target=self._carry_replies, daemon=True)
            replies.start()
            self._carry_requests()
            replies.join()

    def cut(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _carry_requests(self):
        with suppress(OSError):
            while (request := self.client.recv(1 << 20)) and (loss := self._judge(request)) != "request":
                self._reply_is_doomed |= loss == "reply"
                if not self.silent:
                    self.server.sendall(request)
        self.cut()

    def _carry_replies(self):
        with suppress(OSError):
            while (reply := self.server.recv(1 << 20)) and not self._reply_is_doomed:
                if not self.silent:
                    self.client.sendall(reply)
        self.cut()


class Proxy:
    """Set `judge` to a function of a request's bytes that says what to lose: "request", "reply" or None.

    It leads to the fleet's Redis, or else to that port of loopback.
    """

    def __init__(self, fleet=None, *, port=None):
        self.judge = None
        self.path = ("127.0.0.1", port) if port else fleet.server.url.removeprefix("unix://")
        self._links = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()

    def cut(self):
        for link in list(self._links):
            link.cut()

    def silence(self):
        """The present connections stay open and carry nothing more, as when a firewall forgets them."""
        for link in list(self._links):
            link.silent = True

    def _accept(self):
        with suppress(OSError):
            while True:
                link = Link(self._listener.accept()[0], self.path, lambda request: self.judge and self.judge(request))
                threading.Thread(target=self._serve, args=[link], daemon=True).start()

    def _serve(self, link):
        self._links.add(link)
        link.carry()
        self._links.remove(link)
