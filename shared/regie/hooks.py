"""`Hooks`: the author's code around a run's input, its tools and its output."""

from collections.abc import Callable
from typing import Any

from regie.tools import Context
from regie.wire.events import ToolUse
from regie.wire.views import RunView


class Blocked(Exception):
    """Raise it in a hook to refuse. Its message is shown to the caller or, around a tool, to the model."""


class Hooks:
    """Subclass it, and override any of these, plain or async. A hook that raises lets nothing through."""

    def on_input(self, text: str, ctx: Context) -> Any:
        """Sees each text from the caller before the model does, and `ctx.source` says which. A str takes its place."""

    def around_tool(self, call: ToolUse, ctx: Context, run: Callable[[], Any]) -> Any:
        """Returns the call's result. `run()` runs the tool with `call.input`, and is awaited in an async hook."""
        return run()

    def on_output(self, text: str, ctx: Context) -> Any:
        """Sees each turn's text, which is held until then. A str takes its place."""

    def on_pause(self, run: RunView, ctx: Context) -> Any:
        """Is told, at least once, that a run waits for its `pending` calls. If it raises, it is told again later."""

    def on_end(self, run: RunView, ctx: Context) -> Any:
        """Is told, at least once, that a run has ended in any way. If it raises, it is told again later."""

    def on_error(self, error: BaseException, ctx: Context) -> Any:
        """Is told of an exception in the agent's own code. In a tool's, `ctx.tool` has its name."""


def overridden(hooks: Hooks, name: str) -> Callable[..., Any] | None:
    method: Callable[..., Any] = getattr(hooks, name)
    return None if getattr(method, "__func__", None) is getattr(Hooks, name) else method
