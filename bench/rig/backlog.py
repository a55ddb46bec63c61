"""Fills the store with runs, without the time that HTTP and a worker would take."""

from pathlib import Path

import asyncpg

from bench.rig.contenders import AGENT
from bench.rig.cue import Cue
from bench.rig.load import repeat
from regie.db.engines import database_url
from regie.live import runs
from regie.live.keys import new_run_id
from regie.live.records import Owner, Run
from regie.store import Store, credentials
from regie.wire import jsontext
from regie.wire.events import RunStarted
from regie.wire.history import Question
from regie.wire.states import Status

TENANTS = tuple(f"tenant-{number}" for number in range(100))

_INDEXES = "SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'public' AND indexdef NOT LIKE '%UNIQUE%'"


async def add_ended(store: Store, count: int) -> None:
    """The runs of `past.sql`. Indexes are built afterwards, and foreign keys are not checked."""
    connection = await asyncpg.connect(database_url(store.settings))
    await connection.execute(
        f"SET bench.runs = {count}; SET session_replication_role = replica; SET jit = off;"
        "SET work_mem = '256MB'; SET maintenance_work_mem = '512MB'; SET temp_buffers = '128MB'"
    )
    indexes = dict(await connection.fetch(_INDEXES))
    await connection.execute(f"DROP INDEX {', '.join(indexes)}")
    for statement in (
        Path(__file__).with_name("past.sql").read_text(),
        *indexes.values(),
        "VACUUM ANALYZE",
        "CHECKPOINT",
    ):
        await connection.execute(statement)
    await connection.close()


async def add_queued(store: Store, keys: dict[str, str], count: int, agent: str = AGENT) -> list[str]:
    """Background runs, dealt out among the tenants by the store's own script. `keys` has the API key of each."""
    names = list(keys)

    async def add_one(number: int) -> str:
        owner = Owner(names[number % len(names)])
        run = Run(
            id=new_run_id(None),
            tenant=owner.tenant,
            owner=owner.id,
            key=credentials.key_id(keys[owner.tenant]),
            agent=agent,
            background=True,
            grace=0,
            status=Status.QUEUED,
        )
        question = jsontext.dumps(Question(run.id, [{"type": "text", "text": str(Cue())}]))
        first_event = RunStarted(run.id, None, agent).encode()
        return await runs.admit(store.live, runs.Admission(run=run, question_json=question, first_event=first_event))

    return await repeat(count, add_one, at_once=4)
