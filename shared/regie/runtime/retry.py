"""Waiting out an outage of Redis or the database."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from redis.exceptions import RedisError

from regie.errors import DatabaseAwayError

T = TypeVar("T")

OUTAGES = (RedisError, DatabaseAwayError)
TICK = 0.25
"""Seconds between the rounds of a background task, and between attempts to reach what is away."""


async def persist(operation: Callable[[], Awaitable[T]]) -> T:
    """Try an operation that is safe to repeat until it goes through."""
    while True:
        try:
            return await operation()
        except OUTAGES:
            await asyncio.sleep(TICK)
