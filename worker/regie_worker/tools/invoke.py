"""Calls an author's function, plain or async."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any


class Escaped(Exception):
    """Carries, as its cause, what is no `Exception`: an exit, a Rust panic, or a cancellation that is not ours."""


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Raises only an `Exception`, unless the caller is cancelled. The function's task is its own to cancel."""
    caller = asyncio.current_task()
    assert caller
    cancels = caller.cancelling()
    try:
        return await asyncio.create_task(_call(partial(function, *args, **kwargs)))
    except asyncio.CancelledError as error:
        if caller.cancelling() > cancels:
            raise
        raise Escaped from error


async def _call(call: Callable[[], Any]) -> Any:
    with _carrying(asyncio.CancelledError):
        value = call() if inspect.iscoroutinefunction(call) else await _in_thread(call)
        while inspect.isawaitable(value):
            value = await value
        return value


def _in_thread(call: Callable[[], Any]) -> asyncio.Future[Any]:
    """A thread of its own: in a pool, calls that hang would block the rest, and the exit."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            with _carrying():
                outcome.set_result(call())
        except StopIteration as error:  # A future cannot carry it.
            outcome.set_exception(RuntimeError(error))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return asyncio.wrap_future(outcome)


@contextmanager
def _carrying(*passed: type[BaseException]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if isinstance(error, (Exception, *passed)):
            raise
        raise Escaped from error
