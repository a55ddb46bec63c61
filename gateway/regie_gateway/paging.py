"""The query parameters of listings."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel, Field

from regie.settings import AnyCase
from regie.states import Status
from regie.store import Store, fleet, runs
from regie.store.keys import Scope
from regie.views import Page, RunView
from regie_gateway.requests import TrimmedName


class Paging(BaseModel):
    limit: int = Field(default=20, ge=1, le=200)
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,16}$", description="The `next_cursor` of the page before.")

    @property
    def before_us(self) -> int | None:
        return int(self.cursor) if self.cursor else None


class RunFilter(Paging):
    status: Annotated[Status, AnyCase] | None = None
    agent: TrimmedName | None = None
    user: TrimmedName | None = None
    since: datetime | None = Field(None, description="Created at or after this; UTC unless it says otherwise.")
    until: datetime | None = Field(default=None, description="Created before this.")

    async def page(self, store: Store, scopes: list[str]) -> Page[RunView]:
        """The runs in all of `scopes`, which must already account for `user`."""
        if self.agent:
            names = {agent.name.lower(): agent.name for agent in await fleet.agents(store)}
            if self.agent.lower() not in names:
                return Page([])
            scopes = [*scopes, Scope.agent(names[self.agent.lower()])]
        ends = [end for end in (self.before_us, _microseconds(self.until)) if end is not None]
        query = runs.Query(
            scopes=list(set(scopes)),
            status=self.status,
            since_us=_microseconds(self.since),
            before_us=min(ends, default=None),
            limit=self.limit,
        )
        found = await runs.find(store, query)
        return Page([RunView.of(run) for run in found.runs], str(found.cursor) if found.cursor else None)


def _microseconds(moment: datetime | None) -> int | None:
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6) if moment else None
