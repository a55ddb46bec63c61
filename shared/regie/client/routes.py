"""What the client's groups of methods share."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from regie.client.transport import Transport, header
from regie.wire.views import Page

T = TypeVar("T")
PAGE_SIZE = 200


class Routes:
    _transport: Transport


def once(idempotency_key: str | None) -> dict[bytes, bytes]:
    """The header that makes a request safe to repeat."""
    return {b"idempotency-key": header("idempotency_key", idempotency_key or secrets.token_hex(16))}


async def each(page_after: Callable[[str | None], Awaitable[Page[T]]]) -> AsyncIterator[T]:
    """All of a listing. Each page is fetched once it is needed."""
    cursor = None
    while True:
        page = await page_after(cursor)
        for one in page.data:
            yield one
        if not (cursor := page.next_cursor):
            return
