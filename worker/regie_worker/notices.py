"""Gives notices to the `on_pause` and `on_end` hooks of the agents that this worker has."""

from collections.abc import Iterable

import msgspec

from regie import Context
from regie.db.notices import Notice
from regie.store import Store
from regie.store.courier import Courier, DeliveryError
from regie.wire.views import RunView
from regie_worker.loop.hooks import AgentHooks, unwrapped
from regie_worker.model.definition import Definition
from regie_worker.tools.memory.files import RunMemory


class HookCourier(Courier):
    kind, timeout = "hook", 60

    def __init__(self, store: Store, definitions: Iterable[Definition]) -> None:
        super().__init__(store)
        every = {one.agent.name: (AgentHooks(one.agent.hooks), one) for one in definitions}
        self._agents = {name: one for name, one in every.items() if one[0].has("on_pause") or one[0].has("on_end")}

    async def receivers(self) -> Iterable[str]:
        return self._agents

    async def deliver(self, notice: Notice) -> None:
        (hooks, definition), run = self._agents[notice.receiver], msgspec.json.decode(notice.run_json, type=RunView)
        context = Context(
            tenant=run.tenant,
            user=run.user,
            run_id=run.id,
            thread_id=run.thread_id,
            claims=msgspec.json.decode(notice.claims_json),
            metadata=run.metadata,
            state=definition.state,
            memory=RunMemory(self._store, run) if definition.agent.memory else Context.memory,
            idempotency_key=notice.id,
        )
        name = "on_end" if run.status.ended else "on_pause"
        if errors := await hooks.notify(name, run, context):
            raise DeliveryError(f"{name} raised {type(unwrapped(errors[0])).__name__}.")
