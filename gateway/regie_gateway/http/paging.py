"""The query parameters of listings."""

from pydantic import BaseModel, ConfigDict, Field

from regie.store import Store, lookup
from regie.store.keys import Scope
from regie.store.records import Owner
from regie.wire.views import Page, RunView
from regie_gateway.http.requests import TrimmedName


class Paging(BaseModel):
    model_config = ConfigDict(extra="forbid")  # A misspelt filter would list everything.

    limit: int = Field(default=20, ge=1, le=200)
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,16}$", description="The `next_cursor` of the page before.")

    @property
    def before_us(self) -> int | None:
        return int(self.cursor) if self.cursor else None


class RunFilter(Paging, lookup.Criteria):
    agent: TrimmedName | None = None
    user: TrimmedName | None = None

    async def page(self, store: Store, owner: Owner) -> Page[RunView]:
        """The matching runs within the owner's reach."""
        scopes = {owner.scope, Owner(owner.tenant, self.user or owner.user).scope}
        if self.agent:
            if not (agent := (await lookup.agents(store)).get(self.agent.lower())):
                return Page([])
            scopes.add(Scope.agent(agent.name))
        return await lookup.page(store, self.query(list(scopes), self.limit, self.before_us))
