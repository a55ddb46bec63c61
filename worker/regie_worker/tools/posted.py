"""The tools that a page posted, as client tools with names and schemas that the API accepts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from regie import Tool
from regie.tools.schemas import parse_strings
from regie.wire import jsontext
from regie.wire.events import ToolUse
from regie.wire.frontend import PostedTool
from regie_worker.tools.mcp.names import NOT_IN_TOOLS, fits, fitted
from regie_worker.tools.mcp.schema import InputSchema

_MOST_GROWTH, _ROOM_FOR_NOTES = 8, 4096
"""Adapting a schema repeats parts of it in descriptions."""


@dataclass(eq=False, kw_only=True)
class PageTool(Tool[..., Any]):
    posted_name: str
    input_schema: InputSchema


def adopt(posted: Sequence[PostedTool], own_names: Iterable[str]) -> tuple[list[PageTool], list[str]]:
    """The tools that can be offered, and each of the others with the reason why not."""
    own, tools, left_out = set(own_names), [], []
    taken = set(own)
    for one in sorted(posted, key=lambda one: (not fits(one.name, NOT_IN_TOOLS), one.name)):
        if one.name in own:
            left_out.append(f"{one.name!r}, which is the name of one of the agent's own")
        elif schema := _adapted(one.parameters):
            name = fitted(one.name, NOT_IN_TOOLS, taken.__contains__)
            taken.add(name)
            tools.append(_tool(one, name, schema))
        else:
            left_out.append(f"{one.name!r}, whose schema is not of an object, or is too intricate")
    return tools, left_out


def as_asked(tool: Tool[..., Any], call_id: str, input: dict[str, Any]) -> ToolUse:
    """A call as its caller is asked about it. A page gets its own names back."""
    given = parse_strings(input, tool.schema)
    if isinstance(tool, PageTool):
        return ToolUse(call_id, tool.posted_name, tool.input_schema.restore(given))
    return ToolUse(call_id, tool.name, given)


def label(tool: Tool[..., Any] | None) -> str:
    """A tool's name in the metrics, to which no caller may add series."""
    return "(unknown)" if tool is None else "(frontend)" if isinstance(tool, PageTool) else tool.name


def _adapted(parameters: dict[str, Any]) -> InputSchema | None:
    try:
        schema = InputSchema(parameters)
    except Exception:  # The schema is a stranger's, and may be anything.
        return None
    room = _MOST_GROWTH * len(jsontext.dumps(parameters)) + _ROOM_FOR_NOTES
    return schema if len(jsontext.dumps(schema.declared)) <= room else None


def _tool(posted: PostedTool, name: str, schema: InputSchema) -> PageTool:
    return PageTool(
        _never_run,
        name,
        posted.description,
        schema.declared,
        lambda given, context: given,  # The page validates them.
        client=True,
        posted_name=posted.name,
        input_schema=schema,
    )


def _never_run() -> None:
    """The page runs it."""
