"""`@tool`: a typed Python function that the model may call."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model

from regie.wire import jsontext

P = ParamSpec("P")
R = TypeVar("R")

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class ToolError(Exception):
    """Raise it in a tool to tell the model what went wrong. Of other errors it learns only the type."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """Who a tool is working for. A parameter of this type is filled in, and hidden from the model."""

    tenant: str = ""
    user: str | None = None
    run_id: str = ""
    thread_id: str | None = None
    claims: Mapping[str, Any] = field(default_factory=dict)
    """Set by the backend or the identity provider: trusted."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Set by the caller: untrusted."""
    state: Any = None
    """What the agent's `lifespan` yielded."""
    idempotency_key: str = ""
    """The same on every attempt at one call."""
    on_progress: Callable[[str, dict[str, Any]], Awaitable[None]] | None = field(default=None, repr=False)

    async def progress(self, message: str = "", /, **data: Any) -> None:
        """Send the caller a `progress` event."""
        if self.on_progress:
            await self.on_progress(message, data)


Binder = Callable[[dict[str, Any], Context], dict[str, Any]]
"""Turns the model's input into a function's keyword arguments, or raises pydantic's ValidationError."""


class Options(TypedDict, total=False):
    confirm: bool | Callable[..., bool]
    approver: Literal["user", "backend"]
    idempotent: bool
    timeout: float
    show_result: bool
    client: bool


@dataclass(eq=False)
class Tool(Generic[P, R]):
    """What `@tool` returns. Calling it calls the function."""

    function: Callable[P, R]
    name: str
    description: str
    schema: dict[str, Any]
    bind: Binder
    confirm: bool | Callable[..., bool] = False
    approver: Literal["user", "backend"] = "user"
    idempotent: bool = False
    timeout: float = 60
    show_result: bool = False
    client: bool = False

    def __post_init__(self) -> None:
        if not NAME.fullmatch(self.name):
            raise ValueError(f"Tool {self.name!r}: a name is 1 to 64 ASCII letters, digits, '_' or '-'.")
        if self.approver not in ("user", "backend"):
            raise ValueError(f"Tool {self.name!r}: approver is 'user' or 'backend', not {self.approver!r}.")
        if self.timeout <= 0:
            raise ValueError(f"Tool {self.name!r}: timeout must be above 0.")
        if self.client and self.confirm:
            raise ValueError(f"Tool {self.name!r}: a client tool always waits for the caller; drop confirm.")
        if self.approver == "backend" and not (self.confirm or self.client):
            raise ValueError(f"Tool {self.name!r}: approver='backend' has no effect without confirm.")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def needs_approval(self, arguments: dict[str, Any]) -> bool:
        if not callable(self.confirm):
            return self.confirm
        names = _named_parameters(self.confirm)
        return bool(self.confirm(**(arguments if names is None else {n: arguments[n] for n in names})))


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a tool of a function: the schema comes from its signature, the description from its docstring."""
    if isinstance(function, str):
        raise ValueError("A tool has its function's name: write @tool, or @tool(option=...).")
    if function is None:
        return lambda function: _define(function, options)
    return _define(function, options)


def _define(function: Callable[P, R], options: Options) -> Tool[P, R]:
    name = function.__name__
    if unknown := options.keys() - Options.__optional_keys__:
        raise ValueError(f"Tool {name!r}: {unknown.pop()!r} is not one of {', '.join(Options.__annotations__)}.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError(f"Tool {name!r} must return its result. Use ctx.progress() to report along the way.")
    parameters = inspect.signature(function, eval_str=True).parameters
    if callable(confirm := options.get("confirm")):
        if inspect.iscoroutinefunction(confirm):
            raise ValueError(f"Tool {name!r}: confirm must be a plain function, not an async one.")
        if unknown := set(_named_parameters(confirm) or ()) - set(parameters):
            raise ValueError(f"Tool {name!r}: confirm takes {sorted(unknown)}, which the tool does not.")
    try:
        model, bind = _arguments(name, list(parameters.values()))
        schema = model.model_json_schema()
    except PydanticUserError as error:
        raise ValueError(f"Tool {name!r}: a parameter's type has no JSON schema. {error.message}") from None
    if "$ref" in schema:  # A recursive model; the API wants the object itself at the top.
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    if schema.get("type") != "object":
        raise ValueError(f"Tool {name!r}: its model must describe a JSON object.")
    made = Tool(function, name, inspect.getdoc(function) or "", schema, bind, **options)
    functools.update_wrapper(made, function, updated=())
    return made


def _arguments(name: str, parameters: list[inspect.Parameter]) -> tuple[type[BaseModel], Binder]:
    for p in parameters:
        if p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
            raise ValueError(f"Tool {name!r}: the model can only fill named parameters, not {p}.")
        if p.annotation is p.empty:
            raise ValueError(f"Tool {name!r}: parameter {p.name!r} needs a type annotation.")
    contexts = [p.name for p in parameters if p.annotation in (Context, Context | None)]
    inputs = [p for p in parameters if p.name not in contexts]
    only = inputs[0].annotation if len(inputs) == 1 else None
    whole = only if inspect.isclass(only) and issubclass(only, BaseModel) else None
    # Aliases let a parameter be called `json` or `model_id`, which a pydantic field cannot.
    fields: dict[str, Any] = {
        f"arg_{p.name}": (Annotated[p.annotation, Field(alias=p.name)], ... if p.default is p.empty else p.default)
        for p in inputs
    }
    model = whole or create_model(name, __config__=ConfigDict(extra="forbid"), **fields)

    def bind(given: dict[str, Any], context: Context) -> dict[str, Any]:
        valid = model.model_validate_json(jsontext.dumps(given))
        arguments = {p.name: valid if whole else getattr(valid, f"arg_{p.name}") for p in inputs}
        return arguments | dict.fromkeys(contexts, context)

    return model, bind


def _named_parameters(function: Callable[..., Any]) -> list[str] | None:
    """None for a function with `**kwargs`, which takes everything."""
    parameters = inspect.signature(function).parameters.values()
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters) else [p.name for p in parameters]
