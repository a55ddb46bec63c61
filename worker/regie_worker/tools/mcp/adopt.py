"""What an agent's MCP servers list, as Régie tools and as instructions for the model."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import structlog

from regie import Context, Tool
from regie_worker.tools.mcp.connection import Connection
from regie_worker.tools.mcp.content import to_blocks
from regie_worker.tools.mcp.names import NOT_IN_TOOLS, fits, fitted
from regie_worker.tools.mcp.schema import InputSchema
from regie_worker.tools.mcp.session import Json, Listing

log = structlog.get_logger()

_ONCE_DROPPED = ("anyOf", "oneOf", "allOf")
"""All that release 0.1.0 changed in a schema was to drop these from its top."""


def adopt(listings: Mapping[Connection, Listing], own_names: Iterable[str]) -> tuple[list[Tool[..., Any]], list[str]]:
    """A name stays with the agent's own tool, or else with the first that has it unchanged."""
    offered = [(source, *one) for source, listing in listings.items() for one in _usable(source, listing.tools)]
    offered.sort(key=lambda one: not fits(one[0].server.prefix + one[1]["name"], NOT_IN_TOOLS))
    taken = set(own_names)
    tools: dict[Connection, list[Tool[..., Any]]] = {source: [] for source in listings}
    for source, listed, schema in offered:
        name = fitted(source.server.prefix + listed["name"], NOT_IN_TOOLS, taken.__contains__)
        taken.add(name)
        tools[source].append(_tool(source, listed, schema, name))
    instructions = [
        f"From the MCP server that has the tools {', '.join(tool.name for tool in tools[source])}:\n{text}"
        for source, listing in listings.items()
        if tools[source] and (text := listing.instructions.strip())
    ]
    return [tool for some in tools.values() for tool in some], instructions


def _usable(source: Connection, tools: list[Json]) -> Iterator[tuple[Json, InputSchema]]:
    """The tools that the author picked, by name: the order of a listing must not decide who gets which name."""
    server = source.server
    by_name = {tool["name"]: tool for tool in reversed(tools) if isinstance(tool.get("name"), str)}
    if skipped := len(tools) - len(by_name):
        log.warning("MCP tools with no name of their own are skipped", server=source.name, count=skipped)
    if unknown := {*server.safe, *(server.tools or ())} - by_name.keys():
        log.warning("an MCP server lacks tools that the agent names", server=source.name, tools=sorted(unknown))
    for name in sorted(by_name if server.tools is None else by_name.keys() & server.tools):
        try:
            yield by_name[name], InputSchema(by_name[name].get("inputSchema") or {})
        except Exception as error:  # The schema is a stranger's, and may be anything.
            log.warning("an MCP tool is skipped for its schema", server=source.name, tool=name, error=repr(error))


def _tool(source: Connection, listed: Json, schema: InputSchema, name: str) -> Tool[..., Any]:
    match listed:
        case {"execution": {"taskSupport": "required"}}:
            as_task = True
        case _:
            as_task = False

    async def call(arguments: Json, context: Context) -> object:
        return to_blocks(await source.call(listed["name"], schema.restore(arguments), context, as_task=as_task)) or ""

    server, safe = source.server, listed["name"] in source.server.safe
    description = str(listed.get("description") or listed.get("title") or "")
    if name != server.prefix + listed["name"]:
        description = f"{description}\nIts server calls this tool {listed['name']!r}.".strip()
    return Tool(
        call,
        name,
        description,
        schema.declared,
        lambda given, context: {"arguments": given, "context": context},  # The server validates them.
        confirm=not safe,
        approver="user" if safe else server.approver,
        timeout=server.timeout,
        show_result=server.show_result,
        former_schema={k: v for k, v in (listed.get("inputSchema") or {}).items() if k not in _ONCE_DROPPED},
    )
