"""Reads a JSON body, refusing early whatever is too large to be a real request."""

from typing import Any

from fastapi import Request

from regie import jsontext
from regie_gateway.problems import Problem

MAX_DEPTH = 64
MAX_PUNCTUATION = 1_000_000
"""Commas and opening brackets. They bound the number of values, and so the cost of parsing."""


async def read_json(request: Request, max_bytes: int) -> Any:
    too_large = Problem("body_too_large", f"The body may be {max_bytes} bytes at most.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body, punctuation = bytearray(), 0
    async for chunk in request.stream():
        body += chunk
        punctuation += len(chunk) - len(chunk.translate(None, b",[{"))
        if len(body) > max_bytes:
            raise too_large
        if punctuation > MAX_PUNCTUATION:
            raise Problem("body_too_large", f"The body may hold {MAX_PUNCTUATION} commas and brackets at most.")
    too_deep = Problem("invalid_request", f"JSON may be nested {MAX_DEPTH} levels deep at most.")
    try:
        value = jsontext.loads(body)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Problem("malformed_json", f"The body is not JSON: {error}") from None
    if _is_too_deep(value):
        raise too_deep
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        children = (child for parent in level for child in (parent.values() if type(parent) is dict else parent))
        if not (level := [child for child in children if type(child) in (dict, list)]):
            return False
    return True
