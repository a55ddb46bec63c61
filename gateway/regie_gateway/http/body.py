"""Reads a JSON body, refusing early whatever is too large to be a real request."""

from collections import Counter
from typing import Any

from fastapi import Request

from regie.store.records import Owner
from regie.wire import jsontext
from regie_gateway.auth.callers import Caller
from regie_gateway.http.problems import Problem

MAX_DEPTH = 64
MAX_VALUES = 100_000
MAX_PUNCTUATION = 1_000_000
"""Commas and opening brackets, those in strings too. They bound the cost of parsing before it begins."""

_TOO_DEEP = f"JSON may be nested {MAX_DEPTH} levels deep at most."
_FULL_BODIES_PER_USER = 2

_arriving: Counter[Owner] = Counter()
"""The bytes of unfinished bodies that this process holds for each owner."""


async def read_json(request: Request, caller: Caller, max_bytes: int) -> Any:
    try:
        value = jsontext.loads(await _read(request, caller, max_bytes))
    except RecursionError:
        raise Problem("invalid_request", _TOO_DEEP) from None
    except ValueError as error:
        raise Problem("malformed_json", f"The body is not JSON: {error}") from None
    _check_shape(value)
    return value


async def _read(request: Request, caller: Caller, max_bytes: int) -> bytearray:
    too_large = f"The body may be {max_bytes} bytes at most."
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise Problem("body_too_large", too_large)
    body, punctuation = bytearray(), 0
    try:
        async for chunk in request.stream():
            body += chunk
            _arriving[caller.owner] += len(chunk)
            punctuation += sum(chunk.count(mark) for mark in b",[{" if mark in chunk)
            if len(body) > max_bytes:
                raise Problem("body_too_large", too_large)
            if punctuation > MAX_PUNCTUATION:
                raise Problem("body_too_large", f"The body may hold {MAX_PUNCTUATION} commas and brackets at most.")
            if not caller.is_backend and _arriving[caller.owner] > _FULL_BODIES_PER_USER * max_bytes:
                raise Problem("limit_exceeded", "This user has too many uploads under way.", limit="user_uploads")
        return body
    finally:
        _arriving[caller.owner] -= len(body)
        if not _arriving[caller.owner]:
            del _arriving[caller.owner]


def _check_shape(value: Any) -> None:
    children, values = [value], 0
    for _ in range(MAX_DEPTH + 1):
        if not (level := [child for child in children if type(child) in (dict, list)]):
            return
        if (values := values + sum(map(len, level))) > MAX_VALUES:
            raise Problem("body_too_large", f"The body may hold {MAX_VALUES} JSON values at most.")
        children = [child for parent in level for child in (parent.values() if type(parent) is dict else parent)]
    raise Problem("invalid_request", _TOO_DEEP)
