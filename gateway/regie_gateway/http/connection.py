"""One client connection. uvicorn would buffer a request's URL and headers however long they grew."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 128 * 1024


class Connection(HttpToolsProtocol):
    _outside_body = 0
    """Bytes read since the last that belonged to a body, or ended a request."""

    def data_received(self, data: bytes) -> None:
        self._outside_body += len(data)
        super().data_received(data)
        if self._outside_body > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The URL and headers may be {MAX_HEAD_BYTES} bytes at most.")

    def on_body(self, body: bytes) -> None:
        self._outside_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._outside_body = 0
        super().on_message_complete()
