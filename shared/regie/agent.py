"""`Agent`: a model, a prompt and tools, as their author declares them."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

from pydantic import BaseModel

from regie.mcp_server import McpServer
from regie.tools import NAME, Context, Tool

Effort = Literal["low", "medium", "high", "xhigh", "max"]


@dataclass(frozen=True, eq=False)
class Agent:
    """A worker serves each `Agent` at the top level of its agents file."""

    name: str
    _: KW_ONLY
    system: str = ""
    tools: Sequence[Tool[..., Any]] = ()
    description: str = ""
    """Shown to callers in the catalogue."""
    model: str | None = None
    """By default, the worker's `REGIE_MODEL`."""
    effort: Effort | None = None
    max_tokens: int | None = None
    """By default 32,000, within the model's limit, and less when a budget is nearly spent."""
    max_turns: int = 12
    max_cost_usd: float | None = None
    """What one run may cost. A call that could pass it is not made."""
    show_thinking: bool = False
    output: type[BaseModel] | None = None
    context: Callable[[Context], str | Awaitable[str | None] | None] | None = None
    """Its text ends the user's turn, hidden from the caller, where it does not disturb the prompt cache."""
    lifespan: Callable[[], Any] | None = None
    """An async generator or context manager, entered once per worker. What it yields is `ctx.state`."""
    disconnect_grace: float | None = None
    allow_system: bool | Literal["users"] = False
    """Whether a request may add a `system` text: with True only from an API key, with "users" from a browser too."""
    mcp_servers: Sequence[McpServer] = ()
    server_tools: Sequence[Mapping[str, Any]] = ()
    betas: Sequence[str] = ()
    context_management: Mapping[str, Any] | None = None
    compact: bool = True
    """Whether the API summarises a long thread, on a model that can. Otherwise its oldest messages are left out."""

    def __post_init__(self) -> None:
        for name in ("tools", "mcp_servers", "server_tools"):  # A generator could be read only once.
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if problem := self._problem():
            raise ValueError(f"Agent {self.name!r}: {problem}.")

    def _problem(self) -> str | None:
        if not NAME.fullmatch(self.name):
            return "a name is 1 to 64 ASCII letters, digits, '_' or '-'"
        if not isinstance(self.system, str):
            return "system is fixed text; use context= for what varies"
        for candidate in self.tools:
            if not isinstance(candidate, Tool):
                return f"{getattr(candidate, '__name__', candidate)!r} is not a tool; decorate it with @tool"
            if candidate.unbound:
                return f"{candidate.name!r} is a method; take it from an instance, not from the class"
        if self.effort not in (None, *get_args(Effort)):
            return f"effort is one of {', '.join(get_args(Effort))}, not {self.effort!r}"
        if self.model is not None and not (isinstance(self.model, str) and self.model.strip()):
            return f"model is the name of one model, not {self.model!r}"
        if not all(
            type(count) is int and count >= 1
            for count in (self.max_turns, 1 if self.max_tokens is None else self.max_tokens)
        ):
            return "max_tokens and max_turns must be whole numbers, and at least 1"
        edits = self.context_management.get("edits", ()) if isinstance(self.context_management, Mapping) else None
        if self.context_management is not None and not (
            edits is not None and all(isinstance(e, Mapping) for e in edits)
        ):
            return 'context_management is a dict such as {"edits": [{"type": ...}]}'
        if self.output is not None and not (inspect.isclass(self.output) and issubclass(self.output, BaseModel)):
            return "output must be a pydantic model"
        if self.max_cost_usd is not None and not (
            type(self.max_cost_usd) in (int, float) and 0 < self.max_cost_usd <= 1e6
        ):
            return f"max_cost_usd is a number of dollars above 0, not {self.max_cost_usd!r}"
        if not isinstance(self.allow_system, bool) and self.allow_system != "users":
            return f'allow_system is True, False or "users", not {self.allow_system!r}'
        if self.disconnect_grace is not None and self.disconnect_grace < 0:
            return "disconnect_grace cannot be negative"
        if self.context is not None and not _takes(self.context, 1):
            return "context is a function of one argument, the Context"
        if self.lifespan is not None and not _takes(self.lifespan, 0):
            return "lifespan is a function of no arguments"
        if inspect.iscoroutinefunction(self.lifespan):
            return "lifespan must yield its state, not return it"
        if isinstance(self.betas, str):
            return "betas is a list of names"
        if not all("type" in definition for definition in self.server_tools):
            return "each of server_tools needs its 'type'"
        return None


def _takes(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    return True
