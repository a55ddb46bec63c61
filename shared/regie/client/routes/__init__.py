"""The API's routes as methods, in a module for each subject. Here is what those share."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from regie.client.transport import Transport, header

T = TypeVar("T")
Input = str | Sequence[Mapping[str, Any]]
PAGE_SIZE = 200


class Routes:
    _transport: Transport


class _Page(Protocol[T]):
    data: list[T]
    next_cursor: str | None


def check_names(options: Mapping[str, object], known: type) -> None:
    """Refuse a keyword argument that is not in this TypedDict, as a signature would."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"{unknown.pop()!r} is not one of {', '.join(known.__annotations__)}.")


def once(idempotency_key: str | None = None) -> dict[bytes, bytes]:
    """The header that makes a request safe to repeat."""
    return {b"idempotency-key": header("idempotency_key", idempotency_key or secrets.token_hex(16))}


async def each(page_after: Callable[[str | None], Awaitable[_Page[T]]]) -> AsyncIterator[T]:
    """All of a listing. Each page is fetched once it is needed."""
    cursor = None
    while True:
        page = await page_after(cursor)
        for one in page.data:
            yield one
        if not (cursor := page.next_cursor):
            return
