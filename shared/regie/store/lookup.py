"""Finding agents and runs by what a caller or an operator asks for."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel, Field

from regie.settings import AnyCase
from regie.store import Store, fleet, runs
from regie.store.records import AgentInfo
from regie.wire.states import Status
from regie.wire.views import Page, RunView


class Criteria(BaseModel):
    """What every listing of runs can filter by. Whose runs they are is for each listing to say, as scopes."""

    status: Annotated[Status, AnyCase] | None = None
    since: datetime | None = Field(default=None, description="Created at or after this; UTC unless it says otherwise.")
    until: datetime | None = Field(default=None, description="Created before this.")

    def query(self, scopes: list[str], limit: int, before_us: int | None) -> runs.Query:
        ends = [end for end in (before_us, _microseconds(self.until)) if end is not None]
        return runs.Query(
            scopes=scopes,
            status=self.status,
            since_us=_microseconds(self.since),
            before_us=min(ends, default=None),
            limit=limit,
        )


async def page(store: Store, query: runs.Query) -> Page[RunView]:
    found = await runs.find(store, query)
    return Page([RunView.of(run) for run in found.runs], str(found.cursor) if found.cursor else None)


async def agents(store: Store) -> dict[str, AgentInfo]:
    """By name in lower case, since an agent may be named in any."""
    return {agent.name.lower(): agent for agent in await fleet.agents(store)}


def _microseconds(when: datetime | None) -> int | None:
    return round(when.replace(tzinfo=when.tzinfo or UTC).timestamp() * 1e6) if when else None
