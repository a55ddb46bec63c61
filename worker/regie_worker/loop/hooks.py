"""Calls an agent's hooks, in the order in which it lists them. The first is the outermost around a tool."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Literal

import structlog

from regie import Context, Hooks
from regie.hooks import overridden
from regie.wire import jsontext
from regie.wire.events import ToolUse
from regie.wire.views import RunView
from regie_worker.tools.invoke import Escaped, invoke

log = structlog.get_logger()

Run = Callable[[], Awaitable[Any]]


class Suspended(BaseException):
    """Unwinds the hooks around a call whose child has yet to run. They are called again with its result."""


class AgentHooks:
    def __init__(self, hooks: Sequence[Hooks]) -> None:
        self._methods = {
            name: [method for one in hooks if (method := overridden(one, name))]
            for name in vars(Hooks)
            if not name.startswith("_")
        }

    def has(self, name: str) -> bool:
        return bool(self._methods[name])

    async def screen(self, name: Literal["on_input", "on_output"], text: str, context: Context) -> str:
        """The text as the hooks leave it. Raises what they raise."""
        for method in self._methods[name]:
            if not isinstance(replacement := await invoke(method, text, context), str | None):
                raise TypeError(
                    f"{name} returns a str or None, not {type(replacement).__name__}. Raise Blocked to refuse."
                )
            text = text if replacement is None else jsontext.mend(replacement)
        return text

    async def around_tool(self, call: ToolUse, context: Context, run: Run) -> Any:
        for method in reversed(self._methods["around_tool"]):
            run = partial(_around, method, call, context, run)
        return await run()

    async def notify(self, name: str, run: RunView, context: Context) -> list[Exception]:
        """Call every `on_pause` or `on_end`, whichever of them fail. Returns what they raised."""
        errors = []
        for method in self._methods[name]:
            try:
                await invoke(method, run, context)
            except Exception as error:
                log.exception("a hook failed", hook=name, run_id=run.id)
                await self.tell_of(error, context)
                errors.append(error)
        return errors

    async def tell_of(self, error: BaseException, context: Context) -> None:
        for method in self._methods["on_error"]:
            try:
                await invoke(method, unwrapped(error), context)
            except Exception:
                log.exception("on_error failed")


def unwrapped(error: BaseException) -> BaseException:
    """What the author's code raised, without what carried it."""
    while isinstance(error, Escaped) and error.__cause__:
        error = error.__cause__
    return error


async def _around(method: Callable[..., Any], call: ToolUse, context: Context, run: Run) -> Any:
    try:
        if inspect.iscoroutinefunction(method):
            return await invoke(method, call, context, run)
        return await _around_in_thread(method, call, context, run)
    except Escaped as error:
        if isinstance(error.__cause__, Suspended):  # The next hook out must not take it for a failure.
            raise Suspended from None
        raise


async def _around_in_thread(method: Callable[..., Any], call: ToolUse, context: Context, run: Run) -> Any:
    """For a plain hook, in which `run()` blocks. A cancel has to reach the tool all the same."""
    loop, running = asyncio.get_running_loop(), []

    async def run_here() -> Any:
        return await run()

    def run_and_wait() -> Any:
        running.append(asyncio.run_coroutine_threadsafe(run_here(), loop))
        return running[-1].result()

    try:
        return await invoke(method, call, context, run_and_wait)
    finally:
        for future in running:
            future.cancel()
