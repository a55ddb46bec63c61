"""A webhook's receiver on a loopback port."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int

    @property
    def notice(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """`answer()` gives each status, and may block. `posts` has what was answered."""

    request_queue_size = 256

    def __init__(self, answer=lambda: 204):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.posts, self.url = answer, [], f"http://127.0.0.1:{self.server_port}/hook"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A gateway may be killed in mid-request."""

    def taken(self):
        """Each notice that was answered with a success, once, in order."""
        return list({post.headers["webhook-id"]: post.notice for post in self.posts[:] if post.status < 300}.values())


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers["content-length"])
        if len(body := self.rfile.read(length)) < length:
            return
        status = self.server.answer()
        self.server.posts.append(Post(self.path, dict(self.headers), body, status))
        self.send_response(status)
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass
