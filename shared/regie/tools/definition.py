"""`Tool`: a function with its name, its schema and its options."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, TypeVar

from regie.tools.context import Context
from regie.tools.schemas import Schema, without_descriptions
from regie.wire.digests import digest

if TYPE_CHECKING:
    from regie.agent import Agent

P = ParamSpec("P")
R = TypeVar("R")

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")

Binder = Callable[[dict[str, Any], Context], dict[str, Any]]
"""Turns the model's input into a function's keyword arguments, or raises pydantic's ValidationError."""


class ToolError(Exception):
    """Raise it in a tool to tell the model what went wrong. Of other errors it learns only the type."""


@dataclass(eq=False)
class Tool(Generic[P, R]):
    """What `@tool` returns. Calling it calls the function."""

    function: Callable[P, R]
    name: str
    description: str
    schema: Schema
    bind: Binder
    confirm: bool | Callable[..., bool] = False
    approver: Literal["user", "backend"] = "user"
    idempotent: bool = False
    timeout: float = 60
    show_result: bool = False
    client: bool = False
    when: Callable[[Context], Any] | None = None
    """Whether a run is offered it."""
    agent: "Agent | None" = None
    """The sub-agent that answers its calls."""
    api_type: str | None = None
    """For a tool that the API defines, and the model knows without a description or a schema."""
    unbound: bool = False
    """It is a method that has no instance yet."""
    former_schema: Schema | None = None
    """The schema as release 0.1.0 made it, if that differs. Its approvals hold a digest of all of that."""

    def __post_init__(self) -> None:
        if not NAME.fullmatch(self.name):
            raise ValueError(f"Tool {self.name!r}: a name is 1 to 64 ASCII letters, digits, '_' or '-'.")
        if self.approver not in ("user", "backend"):
            raise ValueError(f"Tool {self.name!r}: approver is 'user' or 'backend', not {self.approver!r}.")
        if self.when is not None and not callable(self.when):
            raise ValueError(f"Tool {self.name!r}: when is a function of the Context, not {self.when!r}.")
        if self.timeout <= 0:
            raise ValueError(f"Tool {self.name!r}: timeout must be above 0.")
        if self.client and self.confirm:
            raise ValueError(f"Tool {self.name!r}: a client tool always waits for the caller; drop confirm.")
        if self.approver == "backend" and not (self.confirm or self.client):
            raise ValueError(f"Tool {self.name!r}: approver='backend' has no effect without confirm.")
        functools.update_wrapper(self, self.function, updated=())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """Bind a method's tool, as Python binds the method."""
        if not self.unbound:
            return self
        bound = self.function.__get__(instance, owner)
        return self if bound is self.function else dataclasses.replace(self, function=bound, unbound=False)

    @property
    def declaration(self) -> dict[str, Any]:
        """As a request has it."""
        if self.api_type:
            return {"type": self.api_type, "name": self.name}
        return {"name": self.name, "description": self.description, "input_schema": self.schema}

    @property
    def fingerprint(self) -> str:
        """A digest of what the arguments may be. An approval holds while this stays the same."""
        return digest(without_descriptions(self.schema))

    def has_changed_since(self, fingerprint: str) -> bool:
        return fingerprint not in (self.fingerprint, digest(self.former_schema or self.schema))

    def needs_approval(self, arguments: dict[str, Any]) -> bool:
        if not callable(self.confirm):
            return self.confirm
        names = named_parameters(self.confirm)
        return bool(self.confirm(**(arguments if names is None else {n: arguments[n] for n in names})))


def named_parameters(function: Callable[..., Any]) -> list[str] | None:
    """None for a function with `**kwargs`, which takes everything."""
    parameters = inspect.signature(function).parameters.values()
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters) else [p.name for p in parameters]
