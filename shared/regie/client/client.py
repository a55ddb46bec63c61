"""The client: a connection, with the methods of `routes/`."""

from typing import Any, Self

from regie.client.routes.account import AccountRoutes
from regie.client.routes.batches import BatchRoutes
from regie.client.routes.files import FileRoutes
from regie.client.routes.memories import MemoryRoutes
from regie.client.routes.runs import RunRoutes
from regie.client.routes.schedules import ScheduleRoutes
from regie.client.routes.threads import ThreadRoutes
from regie.client.transport import Transport


class Client(AccountRoutes, BatchRoutes, FileRoutes, MemoryRoutes, RunRoutes, ScheduleRoutes, ThreadRoutes):
    """`key` is an API key or a user token; with an API key, `user` is the one to act for.

    A request is repeated for `patience` seconds while no gateway answers. A connection that carries nothing for
    `silence` seconds, not even a heartbeat, is taken for dead. Other options go to `httpx2.AsyncClient`.
    """

    def __init__(
        self, url: str, key: str, *, user: str | None = None, patience: float = 30, silence: float = 40, **http: Any
    ) -> None:
        self._transport = Transport(url, key, user=user, patience=patience, silence=silence, http=http)
        self.url = self._transport.url

    @property
    def patience(self) -> float:
        return self._transport.patience

    @patience.setter
    def patience(self, seconds: float) -> None:
        self._transport.patience = seconds

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()
