"""An MCP server's tools, as Régie tools."""

import asyncio
import re
from typing import Any, Self

import httpx2
import mcp
import mcp_types
import structlog
from anthropic.lib.tools.mcp import UnsupportedMCPValueError, mcp_content
from mcp.client.streamable_http import streamable_http_client

from regie import McpServer, Tool, ToolError
from regie.wire.history import Block

log = structlog.get_logger()

_CONNECT_TIMEOUT = 30
_REFUSED_AT_THE_TOP = ("anyOf", "oneOf", "allOf")
_CONNECTION_IS_GONE = (mcp_types.CONNECTION_CLOSED, mcp_types.INVALID_REQUEST)
"""The second is how the SDK reports a session that a restarted server no longer knows."""


class McpConnection:
    """Connects on first use, and again on the first use after the server has gone."""

    def __init__(self, server: McpServer) -> None:
        self._server = server
        self._name = server.command[0] if server.command else httpx2.URL(str(server.url)).host
        self._client: asyncio.Future[mcp.Client] | None = None
        self._hang_up = asyncio.Event()
        self._holders: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._hang_up.set()
        await asyncio.gather(*self._holders)

    async def tools(self) -> list[Tool[..., Any]]:
        client, listed, cursor = await self._connected(), [], None
        while True:
            page = await client.list_tools(cursor=cursor)
            listed += page.tools
            if not (cursor := page.next_cursor):
                break
        if unknown := set(self._server.safe) - {tool.name for tool in listed}:
            raise ValueError(f"the MCP server {self._name} has no tools named {sorted(unknown)}")
        return [self._adopt(tool) for tool in listed]

    def _adopt(self, listed: mcp_types.Tool) -> Tool[..., Any]:
        async def call(arguments: dict[str, Any]) -> object:
            return await self._call(listed.name, arguments)

        server, safe = self._server, listed.name in self._server.safe
        return Tool(
            call,
            re.sub(r"[^a-zA-Z0-9_-]", "_", server.prefix + listed.name),
            listed.description or "",
            {name: part for name, part in listed.input_schema.items() if name not in _REFUSED_AT_THE_TOP},
            lambda given, _: {"arguments": given},  # The server validates them.
            confirm=not safe,
            approver="user" if safe else server.approver,
            timeout=server.timeout,
            show_result=server.show_result,
        )

    async def _call(self, name: str, arguments: dict[str, Any]) -> object:
        try:
            client = await self._connected()
        except ConnectionError:
            raise ToolError("The tool's server cannot be reached, so the call did not run.") from None
        connection = self._client
        try:
            result = await client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, mcp.MCPError) and error.code not in _CONNECTION_IS_GONE:
                raise ToolError(error.message) from None
            log.warning("an MCP server failed; it will be reconnected", server=self._name, exc_info=error)
            if self._client is connection:
                self._client = None
                self._hang_up.set()
            raise ToolError("The tool's server failed during the call, so its outcome is unknown.") from None
        blocks = [_block(content) for content in result.content]
        if result.is_error:
            raise ToolError("\n".join(block["text"] for block in blocks if block["type"] == "text"))
        return blocks or result.structured_content

    async def _connected(self) -> mcp.Client:
        if self._client is None:
            self._client, self._hang_up = asyncio.get_running_loop().create_future(), asyncio.Event()
            holder = asyncio.create_task(self._hold(self._client, self._hang_up))
            self._holders.add(holder)
            holder.add_done_callback(self._holders.discard)
        return await asyncio.shield(self._client)

    async def _hold(self, client: "asyncio.Future[mcp.Client]", hang_up: asyncio.Event) -> None:
        """The SDK's client has to be entered and left by one task, which must outlive any run."""
        try:
            async with (
                asyncio.timeout(_CONNECT_TIMEOUT) as connecting,
                httpx2.AsyncClient(
                    headers=dict(self._server.headers), timeout=httpx2.Timeout(None, connect=10)
                ) as http,
                mcp.Client(self._transport(http), validate_tool_results=False) as connected,
            ):
                connecting.reschedule(None)
                client.set_result(connected)
                await hang_up.wait()
        except Exception as error:
            if not client.done():
                client.set_exception(ConnectionError(f"cannot connect to the MCP server {self._name}: {error!r}"))
        finally:
            if self._client is client:
                self._client = None

    def _transport(self, http: httpx2.AsyncClient) -> Any:
        if self._server.url:
            return streamable_http_client(self._server.url, http_client=http)
        program, *arguments = self._server.command
        return mcp.StdioServerParameters(command=program, args=arguments, env=dict(self._server.env))


def _block(content: mcp_types.ContentBlock) -> Block:
    try:
        return dict(mcp_content(content))
    except UnsupportedMCPValueError:
        return {
            "type": "text",
            "text": content.model_dump_json(exclude={"data": True, "resource": {"blob"}}, exclude_none=True),
        }
