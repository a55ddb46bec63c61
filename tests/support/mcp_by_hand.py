"""An MCP server over HTTP with sessions, written without the SDK so that it can send whatever a test wants."""

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.ports import free_port


class Received(NamedTuple):
    name: str
    arguments: dict
    token: str | None
    session: str


class HandServer:
    """Lists one tool a page. A call is answered with its argument `result`, or else with "done"."""

    def __init__(self, *tools, instructions=None):
        self.tools, self.instructions, self.port = tools, instructions, free_port()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.calls, self.sessions, self.unknown_session = [], {}, (404, None)

    def start(self):
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["content-length"])))
                status, body, session = server._answer(message, self.headers)
                data = json.dumps({"jsonrpc": "2.0", "id": message.get("id"), **body}).encode() if body else b""
                self.send_response(status)
                self.send_header("content-type", "application/json")
                self.send_header("content-length", len(data))
                if session:
                    self.send_header("mcp-session-id", session)
                self.end_headers()
                self.wfile.write(data)

            def do_GET(self):
                self.send_error(405)

            do_DELETE = do_GET

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()
        return self

    def stop(self):
        self._http.shutdown()
        self._http.server_close()

    def restart(self, status, error):
        """Forget every session, and answer them so."""
        self.sessions, self.unknown_session = {}, (status, error and {"error": error})

    def _answer(self, message, headers):
        method, params = message["method"], message.get("params", {})
        session, token = headers["mcp-session-id"], headers["authorization"]
        if method == "initialize":
            self.sessions[session := secrets.token_hex(8)] = token
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "hand", "version": "1"}}
            about |= {"instructions": self.instructions} if self.instructions else {}
            return 200, {"result": {"protocolVersion": "2025-06-18", **about}}, session
        if session not in self.sessions:
            return *self.unknown_session, None
        if method == "tools/list":
            place = int(params.get("cursor", 0))
            more = {"nextCursor": str(place + 1)} if place + 1 < len(self.tools) else {}
            return 200, {"result": {"tools": [self.tools[place]], **more}}, None
        if method == "tools/call":
            arguments = params["arguments"]
            self.calls.append(Received(params["name"], arguments, token, session))
            if "error" in arguments:
                return arguments["status"], {"error": arguments["error"]}, None
            return 200, {"result": arguments.get("result", {"content": [{"type": "text", "text": "done"}]})}, None
        return 202, None, None
