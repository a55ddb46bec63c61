"""Names the code that blocks the event loop, from a thread, while it is still doing so."""

import asyncio
import inspect
import sys
import threading
import traceback
from collections.abc import Iterable
from typing import Any, NoReturn

import structlog

from regie import Tool

log = structlog.get_logger()

_TOO_LONG = 1.0
_LOOK_EVERY = 0.25


async def watch_loop(tools: Iterable[Tool[..., Any]]) -> NoReturn:
    names = {getattr(inspect.unwrap(tool.function), "__code__", None): tool.name for tool in tools}
    loop_thread, stopped = threading.get_ident(), threading.Event()
    ticks = 0

    def watch() -> None:
        seen, looks = ticks, 0
        while not stopped.wait(_LOOK_EVERY):
            seen, looks = ticks, looks + 1 if seen == ticks else 0
            if looks == _TOO_LONG / _LOOK_EVERY:
                stack = list(traceback.walk_stack(sys._current_frames()[loop_thread]))
                frame, line = next((place for place in stack if place[0].f_code in names), stack[0])
                log.warning(
                    "the event loop is blocked, and every run with it; a tool that blocks should be a plain def",
                    tool=names.get(frame.f_code),
                    at=f"{frame.f_code.co_filename}:{line}",
                )

    threading.Thread(target=watch, daemon=True).start()
    try:
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            ticks += 1
    finally:
        stopped.set()
