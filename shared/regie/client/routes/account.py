"""The client's methods for agents, usage and a backend's users."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from regie.client.routes import PAGE_SIZE, Routes, each
from regie.client.transport import user_path, view, with_query
from regie.wire.views import (
    AgentView,
    Page,
    UsageRowView,
    UsageView,
)


class AccountRoutes(Routes):
    async def list_agents(self) -> Page[AgentView]:
        """All on one page."""
        return view(await self._transport.send("GET", "/v1/agents"), Page[AgentView])

    def iter_agents(self) -> AsyncIterator[AgentView]:
        return each(lambda _: self.list_agents())

    async def get_usage(self, *, days: int = 7, limit: int | None = None, cursor: str | None = None) -> UsageView:
        """The caller's limits and spending, with all rows or, given a `limit`, a page of them."""
        path = with_query("/v1/usage", days=days, limit=limit, cursor=cursor)
        return view(await self._transport.send("GET", path), UsageView)

    def iter_usage(self, *, days: int = 7) -> AsyncIterator[UsageRowView]:
        return each(lambda cursor: self.get_usage(days=days, limit=PAGE_SIZE, cursor=cursor))

    async def create_token(
        self,
        user: str,
        *,
        claims: Mapping[str, Any] | None = None,
        agents: Sequence[str] | None = None,
        ttl: float = 3600,
    ) -> str:
        """A user token, for that user's browser."""
        body = {"user": user, "claims": claims or {}, "agents": agents, "ttl": ttl}
        return view(await self._transport.send("POST", "/v1/tokens", body), dict[str, str])["token"]

    async def erase_user(self, user: str) -> None:
        """Erase all that is kept of a user."""
        await self._transport.send("DELETE", user_path(user))
