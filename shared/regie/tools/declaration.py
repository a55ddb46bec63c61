"""The `@tool` decorator."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, TypedDict, Unpack, overload

from pydantic import PydanticUserError

from regie.tools.callables import Reading
from regie.tools.context import Context
from regie.tools.definition import P, R, Tool, named_parameters
from regie.tools.parameters import Declared, Parameters


class Options(TypedDict, total=False):
    name: str | None
    description: str | None
    input_schema: Declared | None
    confirm: bool | Callable[..., bool]
    approver: Literal["user", "backend"]
    idempotent: bool
    timeout: float
    show_result: bool
    client: bool
    when: Callable[[Context], Any] | None


_SYNONYMS = {
    "name_override": "name",
    "description_override": "description",
    "args_schema": "input_schema",
    "needs_approval": "confirm",
    "requires_approval": "confirm",
}
"""Other agent libraries' words for the same options."""
_NEEDLESS = ("parse_docstring", "docstring_style", "docstring_format")
"""Their options for what happens here anyway."""


@overload
def tool(function: Callable[P, R], /, **options: Unpack[Options]) -> Tool[P, R]: ...
@overload
def tool(called: str = ..., /, **options: Unpack[Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(first: Any = None, /, **options: Any) -> Any:
    """Make a tool of a function: the schema comes from its signature, the description from its docstring."""
    if isinstance(first, str):
        return tool(name=first, **options)
    if first is None:
        return lambda function: tool(function, **options)
    if not callable(first) and not isinstance(first, classmethod):
        raise ValueError(f"A {type(first).__name__} cannot be called. Give @tool the function itself.")
    reading = Reading(first)
    chosen = {_SYNONYMS.get(option, option): value for option, value in options.items() if option not in _NEEDLESS}
    name = chosen.pop("name", None) or reading.name
    if twice := [word for word, option in _SYNONYMS.items() if word in options and option in options]:
        raise ValueError(f"Tool {name!r}: {twice[0]} is another word for {_SYNONYMS[twice[0]]}; give one.")
    if unknown := chosen.keys() - Options.__optional_keys__:
        raise ValueError(f"Tool {name!r}: {unknown.pop()!r} is not one of {', '.join(Options.__annotations__)}.")
    if reading.yields:
        raise ValueError(f"Tool {name!r} must return its result. Use ctx.progress() to report along the way.")
    try:
        signature = reading.parameters()
        _check_confirm(chosen.get("confirm"), {p.name for p in signature})
        parameters = Parameters(name, signature, reading.fixed, chosen.pop("input_schema", None))
        typed = parameters.schema()
    except PydanticUserError as error:
        raise ValueError(f"Tool {name!r}: a parameter's type has no JSON schema. {error.message}") from None
    except (NameError, ValueError) as error:
        raise ValueError(f"Tool {name!r}: {error}.") from None
    description, schema = chosen.pop("description", None) or reading.doc, parameters.describe(typed, reading.doc)
    return Tool(
        first, name, description, schema, parameters.bind, unbound=reading.unbound, former_schema=typed, **chosen
    )


def _check_confirm(confirm: object, parameters: set[str]) -> None:
    if inspect.iscoroutinefunction(confirm):
        raise ValueError("confirm must be a plain function, not an async one")
    if callable(confirm) and (unknown := set(named_parameters(confirm) or ()) - parameters):
        raise ValueError(f"confirm takes {sorted(unknown)}, which the tool does not")
