"""Background tasks that a process cannot live without."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from regie.errors import SetupError


@asynccontextmanager
async def background_tasks(*coroutines: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run them for the length of the block. If one fails, so does the block."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
            yield
            for task in tasks:
                task.cancel()
    except ExceptionGroup as failures:
        for failure in failures.exceptions:
            if isinstance(failure, SetupError):
                raise failure from None
        raise
