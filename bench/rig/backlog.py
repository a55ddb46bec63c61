"""Fills the store with runs, through its own scripts but without the time that HTTP and a worker would take."""

from bench.rig.contenders import AGENT
from bench.rig.cue import Cue
from bench.rig.load import repeat
from regie.live.records import Owner
from regie.store import Store, credentials, runs
from regie.wire.events import RunStarted
from regie.wire.history import Question

TENANTS = tuple(f"tenant-{number}" for number in range(100))


async def add(store: Store, keys: dict[str, str], count: int, *, cancelled: bool) -> list[str]:
    """Background runs, dealt out among the tenants. `keys` has the API key of each."""

    async def add_one(number: int) -> str:
        tenant = TENANTS[number % len(TENANTS)]
        run_id = runs.new_run_id()
        admission = _admission(run_id, Owner(tenant), credentials.key_id(keys[tenant]))
        await runs.admit(store, admission, Question(run_id, [{"type": "text", "text": str(Cue())}]))
        if cancelled:
            await runs.cancel(store, run_id)
        return run_id

    return await repeat(count, add_one, at_once=4)


def _admission(run_id: str, owner: Owner, key: str) -> runs.Admission:
    return runs.Admission(
        run=runs.NewRun(
            id=run_id,
            tenant=owner.tenant,
            owner=owner.id,
            key=key,
            agent=AGENT,
            history=run_id,
            background=True,
            grace=0,
        ),
        first_event=RunStarted(run_id, None, AGENT).encode(),
        title="",
        if_busy="enqueue",
        backend=True,
        least_reservation=0,
        viewer=None,
        idempotency_key=None,
        request_digest=None,
    )
