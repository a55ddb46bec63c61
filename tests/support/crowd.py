"""Many requests at the same moment, each on a connection of its own."""

import json
import socket
from collections import Counter
from contextlib import contextmanager
from http.client import HTTPResponse


def head(api, method, path, **headers):
    fields = {"host": "regie", **{name: value for name, value in api.headers.items() if name != "connection"}}
    fields |= {name.replace("_", "-"): value for name, value in headers.items()}
    return "\r\n".join(
        [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), "\r\n"]
    ).encode()


def connect(gateway):
    return socket.create_connection(("127.0.0.1", gateway.port), timeout=60)


def answer(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response


@contextmanager
def crowd(fleet, api, size, headers=None, **fields):
    """Submits through all gateways in turn. The responses stay open for the length of the block."""
    body = json.dumps({"agent": "plain", **fields}).encode()
    request = head(api, "POST", "/v1/runs", content_length=len(body), **(headers or {})) + body
    connections = [connect(fleet.gateways[number % len(fleet.gateways)]) for number in range(size)]
    responses = []
    try:
        for connection in connections:
            connection.sendall(request[:-1])
        for connection in connections:
            connection.sendall(request[-1:])
        responses += map(answer, connections)
        yield responses
    finally:
        for opened in responses + connections:
            opened.close()


def outcomes(responses):
    """How many were admitted, and how many each limit refused."""
    return Counter("admitted" if one.status < 300 else json.load(one).get("limit", one.status) for one in responses)
