"""`Agent`: a model, a prompt and tools, as their author declares them."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, Literal, TypedDict, Unpack, get_args

from pydantic import BaseModel, Field

from regie.hooks import Hooks
from regie.mcp_server import McpServer
from regie.tools import NAME, Context, Tool, tool

Effort = Literal["low", "medium", "high", "xhigh", "max"]


MAX_DEPTH = 3
_INPUT = "The whole task. The agent sees nothing else of this conversation."


class SubAgentOptions(TypedDict, total=False):
    name: str
    description: str
    confirm: bool | Callable[..., bool]
    approver: Literal["user", "backend"]
    show_result: bool
    when: Callable[[Context], Any]


@dataclass(frozen=True, eq=False)
class Agent:
    """A worker serves each `Agent` at the top level of its agents file."""

    name: str
    _: KW_ONLY
    system: str | Callable[[Context], str | Awaitable[str]] = ""
    tools: Sequence[Tool[..., Any]] = ()
    description: str = ""
    """Shown to callers in the catalogue."""
    model: str | Callable[[Context], str | Awaitable[str | None] | None] | None = None
    """By default, the worker's `REGIE_MODEL`."""
    fallback: Sequence[str] = ()
    """Models that are tried in order when the one before is overloaded, limited or down."""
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
    hooks: Sequence[Hooks] = ()
    memory: bool = False
    """Whether the model has the API's memory tool, whose files are kept for each owner across threads."""
    frontend: bool = False
    """Whether it takes the `tools`, `context` and `state` that an AG-UI client posts."""
    public: bool = True
    """Without it, the agent is reachable only as another's tool."""

    def __post_init__(self) -> None:
        for name, kind in (("hooks", Hooks), ("fallback", str)):  # One alone may come without its list.
            if isinstance(value := getattr(self, name), kind):
                object.__setattr__(self, name, [value])
        for name in (
            "tools",
            "mcp_servers",
            "server_tools",
            "hooks",
            "fallback",
        ):  # A generator could be read only once.
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if problem := self._problem():
            raise ValueError(f"Agent {self.name!r}: {problem}.")

    def as_tool(self, **options: Unpack[SubAgentOptions]) -> Tool[..., Any]:
        """A tool whose every call is a run of this agent, with the model's `input` as its message."""
        if unknown := options.keys() - SubAgentOptions.__optional_keys__:
            raise TypeError(f"as_tool() takes {', '.join(SubAgentOptions.__annotations__)}; not {min(unknown)}.")

        def ask(input: Annotated[str, Field(pattern=r"\S", description=_INPUT)]) -> str:
            raise TypeError("A sub-agent runs only on a worker. Test it with a Harness.")

        about = self.description or f"Hands a task to the agent {self.name}, and returns its answer."
        named: Any = {"name": self.name, "description": about, **options}
        return replace(tool(ask, **named), agent=self)

    @property
    def sub_agents(self) -> list["Agent"]:
        return [one.agent for one in self.tools if one.agent]

    @property
    def depends_on_context(self) -> bool:
        return callable(self.system) or callable(self.model) or any(one.when for one in self.tools)

    def _depth(self) -> int:
        return max((1 + agent._depth() for agent in self.sub_agents), default=0)

    def _problem(self) -> str | None:
        if not NAME.fullmatch(self.name):
            return "a name is 1 to 64 ASCII letters, digits, '_' or '-'"
        if not (isinstance(self.system, str) or (callable(self.system) and _takes(self.system, 1))):
            return "system is text, or a function of one argument, the Context"
        for candidate in self.tools:
            if isinstance(candidate, Agent):
                return f"{candidate.name!r} is an agent; give its as_tool()"
            if not isinstance(candidate, Tool):
                return f"{getattr(candidate, '__name__', candidate)!r} is not a tool; decorate it with @tool"
            if candidate.unbound:
                return f"{candidate.name!r} is a method; take it from an instance, not from the class"
            if candidate.when and not _takes(candidate.when, 1):
                return f"the `when` of {candidate.name!r} is a function of one argument, the Context"
        if self._depth() > MAX_DEPTH:
            return f"sub-agents may be nested {MAX_DEPTH} deep at most"
        if problem := next(filter(None, map(_problem_of_hooks, self.hooks)), None):
            return problem
        if callable(self.model) and not _takes(self.model, 1):
            return "model is a name, or a function of one argument, the Context"
        if self.effort not in (None, *get_args(Effort)):
            return f"effort is one of {', '.join(get_args(Effort))}, not {self.effort!r}"
        if not (self.model is None or callable(self.model) or (isinstance(self.model, str) and self.model.strip())):
            return f"model is the name of one model, not {self.model!r}; others go in fallback"
        if not all(isinstance(name, str) and name.strip() for name in self.fallback):
            return f"fallback is a list of models' names, not {self.fallback!r}"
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
        if not isinstance(self.memory, bool):
            return f"memory is True or False, not {self.memory!r}"
        if not isinstance(self.frontend, bool):
            return f"frontend is True or False, not {self.frontend!r}"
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


def _problem_of_hooks(hooks: object) -> str | None:
    """A hook that is misspelt would guard nothing, and say nothing of it."""
    if not isinstance(hooks, Hooks):
        return f"each of hooks is an instance of a subclass of Hooks, not {hooks!r}"
    known = [name for name in vars(Hooks) if not name.startswith("_")]
    for name in dir(type(hooks)):
        if name.startswith(("on_", "around_", "before_", "after_")) and name not in known:
            return f"{type(hooks).__name__}.{name} is no hook; there are {', '.join(known)}"
    for name in known:
        parameters = list(inspect.signature(getattr(Hooks, name)).parameters)[1:]
        if not _takes(getattr(hooks, name), len(parameters)):
            return f"{type(hooks).__name__}.{name} takes self, {', '.join(parameters)}"
    return None


def _takes(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    return True
