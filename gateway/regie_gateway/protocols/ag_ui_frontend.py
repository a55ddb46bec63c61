"""Reads the `tools`, `context` and `state` of an AG-UI request, within their bounds."""

from typing import Any

import msgspec
from pydantic import BaseModel, Field

from regie.wire import jsontext
from regie.wire.frontend import Frontend, PostedContext, PostedTool
from regie_gateway.http.problems import Problem
from regie_gateway.http.requests import Name
from regie_gateway.protocols.ag_ui_request import AgUiRequest
from regie_gateway.protocols.posted import checked

MAX_ITEMS = 64
MAX_BYTES = 64 * 1024
MAX_VALUES, MAX_VALUES_OF_A_TOOL = 5000, 1000
"""A worker looks at each, to adapt a schema and for `on_input`."""


class _Tool(BaseModel):
    name: Name
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Context(BaseModel):
    description: str = ""
    value: Any


class _Posted(BaseModel):
    tools: list[_Tool] = Field(default=[], max_length=MAX_ITEMS, fail_fast=True)
    context: list[_Context] = Field(default=[], max_length=MAX_ITEMS, fail_fast=True)
    state: Any = None


def read(body: AgUiRequest) -> Frontend | None:
    if not (fields := body.frontend_fields()):
        return None
    for name, value in fields.items():
        if len(msgspec.json.encode(value)) > MAX_BYTES:
            raise Problem("body_too_large", f"`{name}` may be {MAX_BYTES:,} bytes of JSON at most.")
        _check_values(f"`{name}`", value, MAX_VALUES)
    posted = checked(_Posted, fields, "frontend")
    tools: dict[str, PostedTool] = {}
    for tool in posted.tools:
        if tool.name in tools:
            raise Problem("invalid_request", f"`tools` has two named {tool.name!r}.")
        _check_values(f"The schema of {tool.name!r}", tool.parameters, MAX_VALUES_OF_A_TOOL)
        tools[tool.name] = PostedTool(tool.name, tool.description or "", tool.parameters or {})
    context = [PostedContext(one.description, _as_text(one.value)) for one in posted.context]
    return Frontend(list(tools.values()), context, posted.state)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else jsontext.dumps(value)


def _check_values(what: str, value: Any, most: int) -> None:
    if _count(value) > most:
        raise Problem("body_too_large", f"{what} may hold {most:,} JSON values at most.")


def _count(value: Any) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_count, inner))
