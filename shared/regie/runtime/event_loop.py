"""Runs an event loop that an author's code cannot end."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

import structlog

log = structlog.get_logger()


def run(main: Coroutine[Any, Any, None], new_loop: Callable[[], asyncio.AbstractEventLoop] | None = None) -> None:
    """Like `asyncio.run`, which stops when any task exits, even one that a tool started and is waiting for."""
    with asyncio.Runner(loop_factory=new_loop) as runner:
        task = runner.get_loop().create_task(main)
        while not task.done():
            try:
                runner.get_loop().run_until_complete(task)
            except (SystemExit, KeyboardInterrupt) as error:
                if not task.done():
                    log.error("a task tried to end the process", exc_info=error)
        task.result()
