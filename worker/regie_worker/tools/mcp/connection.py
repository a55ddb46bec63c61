"""A worker's sessions with one MCP server: which one a request takes, and what follows when it is lost."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar
from urllib.parse import urlsplit

import structlog

from regie import Context, McpServer, ToolError
from regie.wire.digests import digest
from regie_worker.tools.invoke import invoke
from regie_worker.tools.mcp.session import ForgottenError, Json, Listing, RefusedError, Session, UnreachableError

log = structlog.get_logger()

T = TypeVar("T")

_MOST_SESSIONS = 100
_IDLE_SECONDS = 300


class Connection:
    """With fixed headers, all share one session. With a function, each user has their own for each set of headers."""

    def __init__(self, server: McpServer) -> None:
        self.server = server
        self.name = server.command[0] if server.command else urlsplit(str(server.url)).hostname
        self._sessions: dict[str, Session] = {}
        """The one that was used last comes last."""
        self._open: set[asyncio.Task[None]] = set()

    async def aclose(self) -> None:
        for task in self._open:
            task.cancel()
        await asyncio.gather(*self._open, return_exceptions=True)

    async def listing(self, state: object) -> Listing:
        """Ask as nobody, since every user is offered the same tools. Raises ConnectionError."""
        nobody = Context(state=state)
        try:
            headers = await self._headers(nobody)
        except Exception as error:
            log.warning("headers= needs a user, so tools are listed with no headers", server=self.name, exc_info=error)
            headers = {}
        try:
            return await self._in_session(nobody, headers, Session.listing)
        except Exception as error:
            why = error if isinstance(error, UnreachableError | RefusedError) else type(error).__name__
            raise ConnectionError(f"{self.name}: {why}") from None

    async def call(self, name: str, arguments: Json, context: Context, *, as_task: bool) -> Json:
        headers = await self._headers(context)
        try:
            return await self._in_session(context, headers, lambda one: one.call(name, arguments, as_task=as_task))
        except UnreachableError as error:
            log.warning("an MCP server cannot be reached", server=self.name, error=str(error))
            raise ToolError(f"The tool's server cannot be reached ({error}), so the call did not run.") from None
        except RefusedError as error:
            raise ToolError(str(error)) from None
        except Exception as error:
            log.warning("an MCP server failed during a call", server=self.name, exc_info=error)
            raise ToolError("The tool's server failed during the call, so its outcome is unknown.") from None

    async def _headers(self, context: Context) -> Mapping[str, str]:
        headers = self.server.headers
        return dict(await invoke(headers, context) if callable(headers) else headers)

    async def _in_session(
        self, context: Context, headers: Mapping[str, str], request: Callable[[Session], Awaitable[T]]
    ) -> T:
        try:
            return await request(self._session(context, headers))
        except ForgottenError:
            return await request(self._session(context, headers))

    def _session(self, context: Context, headers: Mapping[str, str]) -> Session:
        personal = callable(self.server.headers)
        owner = digest(context.tenant, context.user, headers) if personal else ""
        session = self._sessions.pop(owner, None)
        if session and not session.usable:
            session.retire()
            session = None
        if session is None:
            session = Session(self.server, headers, _IDLE_SECONDS if personal else None)
            self._open.add(session.task)
            session.task.add_done_callback(self._open.discard)
        self._sessions[owner] = session
        if len(self._sessions) > _MOST_SESSIONS:
            self._sessions.pop(next(iter(self._sessions))).retire()
        return session
