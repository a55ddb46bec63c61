"""One session with an MCP server. All that Régie knows of the MCP SDK is here."""

import asyncio
import contextvars
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple

import httpx2
import mcp
import mcp_types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import RootModel

from regie import McpServer
from regie.wire import jsontext

Json = dict[str, Any]

_CONNECT_TIMEOUT = 30
_LARGEST_RESULT = 64 * 1024 * 1024
_TURNED_AWAY, _LOST_BY_A_PROXY = (401, 403, 429), (502, 503, 504)
_UNKNOWN_SESSION = re.compile(
    rb"session.?id|(no valid|invalid|unknown) session|session not found|not initialized", re.I
)


class UnreachableError(Exception):
    """The request did not reach the server. The text says why, and quotes no address or header."""


class ForgottenError(UnreachableError):
    """The server has ended the session, and has not acted on the request."""


class RefusedError(Exception):
    """The server answered with an error, whose text this has."""


class _StatusError(httpx2.RequestError):
    """An HTTP status that the SDK would report as an error of the tool."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code}", request=response.request)
        self.turned_away = response.status_code in _TURNED_AWAY


class Listing(NamedTuple):
    tools: list[Json]
    """As the server sent them."""
    instructions: str


class Session:
    """Connects at once, and lasts until it is retired, is lost, or has had no call for `idle` seconds."""

    def __init__(self, server: McpServer, headers: Mapping[str, str], idle: float | None) -> None:
        self._server, self._headers, self._idle = server, headers, idle
        self._client: mcp.Client | None = None
        self._failure = "the connection closed"
        self._refusal = ""
        self._has_exited: Callable[[], bool] = lambda: False
        self._requests, self._retired = 0, False
        self._settled, self._request_ended = asyncio.Event(), asyncio.Event()
        # The SDK's client is entered and left by one task. That outlives the run that starts it, so it takes
        # nothing of that run's log fields or trace.
        self.task = asyncio.create_task(self._hold(), context=contextvars.Context())

    @property
    def usable(self) -> bool:
        return not (self._retired or self._has_exited())

    def retire(self) -> None:
        """Close once the requests that are under way have ended."""
        self._retired = True
        self._request_ended.set()

    async def listing(self) -> Listing:
        async with self._request() as client, asyncio.timeout(_CONNECT_TIMEOUT):
            tools: list[Json] = []
            cursors: list[str | None] = [None]
            try:
                for cursor in cursors:
                    page = await client.list_tools(cursor=cursor)
                    tools += [tool.meta["sent"] for tool in page.tools if tool.meta]
                    if page.next_cursor and page.next_cursor not in cursors:
                        cursors.append(page.next_cursor)
            except mcp.MCPError as error:
                if error.code != mcp_types.METHOD_NOT_FOUND or client.server_capabilities.tools:
                    raise
            return Listing(tools, client.instructions or "")

    async def call(self, name: str, arguments: Json, *, as_task: bool) -> Json:
        """The result as the server sent it. After any error but those of this module, the outcome is unknown."""
        async with self._request() as client:
            if not as_task:
                return dict((await client.call_tool(name, arguments)).structured_content)
            started = await _send(client, "tools/call", name=name, arguments=arguments, task={})
            try:
                return await _send(client, "tasks/result", taskId=started["structuredContent"]["task"]["taskId"])
            except (SessionNotFoundError, ConnectionClosedError) as error:
                raise ConnectionError("the task was lost") from error

    @asynccontextmanager
    async def _request(self) -> AsyncIterator[mcp.Client]:
        self._requests += 1
        try:
            await self._settled.wait()
            if self._client is None:
                raise UnreachableError(self._failure)
            yield self._client
        except SessionNotFoundError:
            self.retire()
            raise ForgottenError("it does not keep a session") from None
        except ConnectionClosedError as error:
            cause = error.__cause__
            if isinstance(cause, _StatusError):
                raise (UnreachableError(str(cause)) if cause.turned_away else error) from None
            self.retire()
            # A GET would be an attempt to resume the answer to a request that did arrive.
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST":
                raise UnreachableError(type(cause).__name__) from None
            raise
        except TimeoutError:
            self.retire()
            raise
        except mcp.MCPError as error:
            details = "" if error.error.data is None else f"\n{jsontext.dumps(error.error.data)}"
            raise RefusedError(error.message + details) from None
        finally:
            self._requests -= 1
            self._request_ended.set()

    async def _hold(self) -> None:
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT) as connecting, AsyncExitStack() as stack:
                transport = await self._http(stack) if self._server.url else self._stdio()
                client = mcp.Client(transport, validate_tool_results=False, middleware=[_unchecked], cache=None)
                self._client = await stack.enter_async_context(client)
                connecting.reschedule(None)
                self._settled.set()
                await self._until_unwanted()
        except Exception as error:
            self._failure = self._refusal or _kind(error)
        finally:
            self._client, self._retired = None, True
            self._settled.set()

    async def _until_unwanted(self) -> None:
        while self._requests or not self._retired:
            self._request_ended.clear()
            try:
                await asyncio.wait_for(self._request_ended.wait(), self._idle)
            except TimeoutError:
                self._retired |= not self._requests

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        program, *arguments = self._server.command
        process = mcp.StdioServerParameters(command=program, args=arguments, env=dict(self._server.env))
        streams: Any
        async with stdio_client(process) as streams:
            self._has_exited = lambda: not streams[0].statistics().open_send_streams
            yield streams

    async def _http(self, stack: AsyncExitStack) -> Any:
        http = httpx2.AsyncClient(
            headers=dict(self._headers),
            timeout=httpx2.Timeout(None, connect=10),
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [self._on_response]},
        )
        return streamable_http_client(
            str(self._server.url),
            http_client=await stack.enter_async_context(http),
            max_sse_event_size=_LARGEST_RESULT,
            keep_open_on_network_error=True,
        )

    async def _on_response(self, response: httpx2.Response) -> None:
        """Note a refusal's status. The protocol has 404 for an unknown session, but its own examples answer 400."""
        self._refusal = f"HTTP {response.status_code}" if response.is_error else ""
        is_request = self._client is not None and response.request.method == "POST"
        if is_request and response.status_code in (*_TURNED_AWAY, *_LOST_BY_A_PROXY):
            raise _StatusError(response)
        in_session = "mcp-session-id" in response.request.headers
        if in_session and response.status_code == 400 and _UNKNOWN_SESSION.search(await response.aread()):
            response.status_code = 404


async def _send(client: mcp.Client, method: str, **params: Any) -> Json:
    request = mcp_types.Request[Json, str](method=method, params=params)
    return (await client.session.send_request(request, RootModel[Json])).root


async def _unchecked(message: Any, send: Callable[[Any], Awaitable[Json]]) -> Json:
    """Carry tools and results past the SDK's check, which refuses a whole list for one item that it does not know."""
    result = await send(message)
    if message.method == "tools/list":
        return result | {"tools": [_stand_in(tool) for tool in result.get("tools") or () if isinstance(tool, dict)]}
    if message.method == "tools/call" and result.get("resultType") != "input_required":
        return result | {"content": [], "isError": False, "structuredContent": result}
    return result


def _stand_in(tool: Json) -> Json:
    """A tool that the SDK accepts. It reads the properties, for those that it must repeat in a header."""
    match tool:
        case {"inputSchema": {"properties": dict(given)}}:
            properties = {name: schema for name, schema in given.items() if isinstance(schema, dict)}
        case _:
            properties = {}
    schema = {"type": "object", "properties": properties}
    return {"name": str(tool.get("name")), "inputSchema": schema, "_meta": {"sent": tool}}


def _kind(error: BaseException) -> str:
    return (
        _kind(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else type(error.__cause__ or error).__name__
    )
