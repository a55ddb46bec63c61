"""Reads a JSON body or an upload, refusing early whatever is too large to be a real request."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from regie.live.records import Owner
from regie.wire import jsontext, media
from regie_gateway.http.context import RequestContext
from regie_gateway.http.problems import Problem
from regie_gateway.http.shares import LARGE, STALL

MAX_DEPTH = 64
MAX_VALUES = 100_000
MAX_PUNCTUATION = 1_000_000
"""Commas and opening brackets, those in strings too. They bound the cost of parsing before it begins."""

_TOO_DEEP = f"JSON may be nested {MAX_DEPTH} levels deep at most."
_NO_FILE = "Send the file as multipart/form-data, in the field `file`."
_FULL_BODIES_PER_USER = 2
_MAX_FORM_FIELDS = 8

_arriving: Counter[Owner] = Counter()
"""The bytes of unfinished bodies that this process holds for each owner."""


def parse_json(body: bytearray, max_values: int = MAX_VALUES) -> Any:
    try:
        value = jsontext.loads(body)
    except RecursionError:
        raise Problem("invalid_request", _TOO_DEEP) from None
    except ValueError as error:
        raise Problem("malformed_json", f"The body is not JSON: {error}") from None
    _check_shape(value, max_values)
    return value


async def read_upload(context: RequestContext) -> tuple[str, str | None, bytes]:
    """The name, the declared type and the content of a multipart body's `file`."""
    request, max_bytes = context.request, context.gateway.settings.max_body_bytes
    if media.essence(request.headers.get("content-type")) != "multipart/form-data":
        raise Problem("invalid_request", _NO_FILE)
    async with aclosing(_chunks(context)) as chunks:
        parser = MultiPartParser(request.headers, chunks, max_files=1, max_fields=_MAX_FORM_FIELDS)
        parser.spool_max_size = max_bytes  # A user's file never touches this machine's disk.
        try:
            file = (await parser.parse()).get("file")
        except (MultiPartException, ValueError) as error:
            raise Problem("invalid_request", f"The multipart body is not valid: {error}") from None
    if not isinstance(file, UploadFile):
        raise Problem("invalid_request", _NO_FILE)
    with file.file:
        return file.filename or "", file.content_type, await file.read()


async def read_body(context: RequestContext) -> bytearray:
    """A body that is cheap enough to parse as JSON."""
    body, punctuation = bytearray(), 0
    async with aclosing(_chunks(context)) as chunks:
        async for chunk in chunks:
            body += chunk
            punctuation += sum(chunk.count(mark) for mark in b",[{" if mark in chunk)
            if punctuation > MAX_PUNCTUATION:
                raise Problem("body_too_large", f"The body may hold {MAX_PUNCTUATION} commas and brackets at most.")
    return body


async def _chunks(context: RequestContext) -> AsyncGenerator[bytes]:
    request, caller, max_bytes = context.request, context.caller, context.gateway.settings.max_body_bytes
    too_large = f"The body may be {max_bytes} bytes at most."
    if (declared := int(request.headers.get("content-length", 0))) > max_bytes:
        raise Problem("body_too_large", too_large)
    size, stream = 0, request.stream()
    try:
        while (chunk := await _next(stream, STALL if context.share.reserved else None)) is not None:
            size += len(chunk)
            _arriving[caller.owner] += len(chunk)
            if size > max_bytes:
                raise Problem("body_too_large", too_large)
            if not caller.is_backend and _arriving[caller.owner] > _FULL_BODIES_PER_USER * max_bytes:
                raise Problem("limit_exceeded", "This user has too many uploads under way.", limit="user_uploads")
            if size >= LARGE and not context.share.reserved:
                await context.share.reserve(max(declared or max_bytes, size))
            yield chunk
    finally:
        _arriving[caller.owner] -= size
        if not _arriving[caller.owner]:
            del _arriving[caller.owner]


async def _next(stream: AsyncGenerator[bytes], patience: float | None) -> bytes | None:
    try:
        async with asyncio.timeout(patience):
            return await anext(stream, None)
    except TimeoutError:
        raise Problem("body_stalled") from None


def _check_shape(value: Any, max_values: int) -> None:
    children, values = [value], 0
    for _ in range(MAX_DEPTH + 1):
        if not (level := [child for child in children if type(child) in (dict, list)]):
            return
        if (values := values + sum(map(len, level))) > max_values:
            raise Problem("body_too_large", f"The body may hold {max_values} JSON values at most.")
        children = [child for parent in level for child in (parent.values() if type(parent) is dict else parent)]
    raise Problem("invalid_request", _TOO_DEEP)
