"""Finding runs, wherever they are."""

import re
from collections.abc import Collection
from datetime import datetime
from typing import Annotated

from msgspec.structs import replace
from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, StringConstraints

from regie.db import chapters, runs
from regie.db.columns import microseconds
from regie.db.cursors import Cursor
from regie.live import fleet, threads
from regie.live import runs as live_runs
from regie.live.records import Milestone, Owner, Run
from regie.settings import AnyCase
from regie.store import Store, lost
from regie.wire import jsontext
from regie.wire.history import Question
from regie.wire.states import Status
from regie.wire.views import Feedback, Page, RunView

_LATEST_US = microseconds(datetime.max)
_ESCAPED = re.compile(r"\\([\\=])")
_PAIR = re.compile(r"((?:\\[\\=]|[^=])*+)=(.*)", re.DOTALL)


def _pair(text: str) -> tuple[str, str]:
    """The key and the value of a filter. In the key, a backslash escapes `=` or another backslash."""
    if not (found := _PAIR.fullmatch(text)):
        raise ValueError("is a key and a value, as in order=42")
    return _ESCAPED.sub(r"\1", found[1]), found[2]


def _is_a_pair(text: str) -> str:
    _pair(text)
    return text


class Criteria(BaseModel):
    """What every listing of runs can filter by. Whose runs they are is for each listing to say."""

    status: Annotated[Status, AnyCase] | None = None
    thread_id: Annotated[str, StringConstraints(min_length=1)] | None = None
    parent_id: Annotated[str, StringConstraints(min_length=1)] | None = None
    metadata: list[Annotated[str, AfterValidator(_is_a_pair)]] = Field(
        default=[], max_length=8, description="`key=value`, for a key at the top level of the run's metadata."
    )
    since: datetime | None = Field(default=None, description="Created at or after this; UTC unless it says otherwise.")
    until: datetime | None = Field(default=None, description="Created before this.")
    feedback: bool | None = Field(default=None, description="Whether it has any.")
    min_score: FiniteFloat | None = None
    max_score: FiniteFloat | None = None

    def filter(self, tenant: str | None, user: str | None, agents: Collection[str] | None) -> runs.Filter:
        since_us, until_us = (_microseconds(when) if when else None for when in (self.since, self.until))
        return runs.Filter(
            tenant=tenant,
            owner=Owner(tenant, user) if tenant and user else None,
            agents=agents,
            status=self.status,
            thread_id=self.thread_id,
            parent_id=self.parent_id,
            metadata=list(map(_pair, self.metadata)),
            since_us=since_us,
            until_us=until_us,
            has_feedback=self.feedback,
            min_score=self.min_score,
            max_score=self.max_score,
        )


async def get(store: Store, run_id: str) -> Run | None:
    return await live_runs.get(store.live, run_id) or (await _archived(store, run_id))[0]


async def get_with_timeline(store: Store, run_id: str) -> tuple[Run | None, list[Milestone]]:
    run, timeline = await live_runs.get(store.live, run_id), await live_runs.timeline(store.live, run_id)
    return (run, timeline) if run and timeline else await _archived(store, run_id)


async def get_question(store: Store, run: Run) -> list[Question]:
    """What a run was asked, or nothing if that is not kept."""
    (entries,) = await threads.entries(store.live, [run.id])
    if not entries and (chapter := await chapters.of_run(store.db, run.id)):
        entries = chapter.entries
    return [entry for entry in entries[:1] if isinstance(entry, Question)]


async def page(store: Store, wanted: runs.Filter, limit: int, cursor: str | None) -> Page[RunView]:
    """Matching runs, newest first."""
    await store.archiver.catch_up()
    found, following = await runs.page(store.db, wanted, limit, Cursor.parse(cursor))
    return Page([run.view() for run in found], following and str(following))


async def set_feedback(store: Store, run: Run, feedback: Feedback | None) -> Run:
    """Redis is written while the row is locked, so that both keep the same one of two that race."""
    as_json = jsontext.dumps(feedback) if feedback else None
    await store.archiver.catch_up()
    async with store.db.transaction() as transaction:
        await runs.set_feedback(transaction, run.id, as_json, feedback.score if feedback else None)
        await live_runs.set_feedback(store.live, run.id, as_json)
    return replace(run, feedback_json=as_json)


async def agent_names(store: Store, given: Collection[str]) -> list[str]:
    """Agents' names as their runs have them, since they may be given in any case. An agent may be gone by now."""
    known = await fleet.agents(store.live)
    return [known[name.lower()].name if name.lower() in known else name for name in given]


def _microseconds(when: datetime) -> int:
    """A time within what SQL can hold, which a zone could take it out of."""
    return min(max(microseconds(when), 0), _LATEST_US)


async def _archived(store: Store, run_id: str) -> tuple[Run | None, list[Milestone]]:
    """A run that Redis does not have. If it had not ended, it is lost, even before the database says so."""
    if not (found := await runs.get(store.db, run_id)):
        return None, []
    run, timeline = found
    return run if run.status.ended else lost.as_lost(run, await store.live.now()), timeline
