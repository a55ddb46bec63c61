"""Waiting out an outage of Redis or the database."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog
from redis.exceptions import RedisError, ResponseError

from regie.errors import DatabaseAwayError

T = TypeVar("T")
log = structlog.get_logger()

OUTAGES = (RedisError, DatabaseAwayError)
TICK = 0.25
"""Seconds between the rounds of a background task, and between attempts to reach what is away."""


async def persist(operation: Callable[[], Awaitable[T]]) -> T:
    """Try an operation that is safe to repeat until it goes through."""
    is_logged = False
    while True:
        try:
            return await operation()
        except OUTAGES as error:
            if isinstance(error, ResponseError) and not is_logged:  # Redis is there, so nothing else may tell of it.
                log.warning("Redis refused a command, which is tried again", error_text=str(error))
                is_logged = True
            await asyncio.sleep(TICK)
