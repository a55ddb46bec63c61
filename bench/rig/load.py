"""Many streams at once."""

import asyncio
import math
from array import array
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from bench.rig.client import PATIENCE, Request, Stream
from bench.rig.contenders import Server
from bench.rig.cue import ENDLESS, RATE, Cue
from bench.rig.meter import Meter

T = TypeVar("T")
Asking = Callable[[Server], Request]

USUAL_STREAMS = 200
STEADY = Cue(deltas=ENDLESS)
_SETTLE_SECONDS = 0.5


def native(server: Server) -> Request:
    return server.run(STEADY)


def percentile_ms(microseconds: Sequence[int], percent: float) -> float:
    return sorted(microseconds)[math.ceil(len(microseconds) * percent / 100) - 1] / 1000


async def repeat(count: int, job: Callable[[int], Awaitable[T]], *, at_once: int = 20) -> list[T]:
    """`job(0)` to `job(count - 1)`. The results are in the order in which they finished."""
    numbers, results = iter(range(count)), []

    async def lane() -> None:
        for number in numbers:
            results.append(await job(number))

    async with asyncio.TaskGroup() as lanes:
        for _ in range(at_once):
            lanes.create_task(lane())
    return results


async def count_outcomes(streams: list[Stream]) -> Counter[str]:
    """How many ended in each way. Those that outlast the patience count as cut short."""
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE):
            for stream in streams:
                await stream.end()
    return Counter(stream.outcome for stream in streams)


class Crowd:
    """Streams that pool their deltas' delays."""

    def __init__(self) -> None:
        self.streams: list[Stream] = []
        self.delays = array("q")

    async def grow(self, server: Server, count: int, request: Asking) -> None:
        """Open that many more, each up to its first delta."""

        async def join(_: int) -> Stream:
            return await (await Stream(self.delays).send(request(server))).first()

        self.streams += await repeat(count, join)

    async def finish(self) -> None:
        for stream in self.streams:
            await stream.finish()


@asynccontextmanager
async def flowing(server: Server, streams: int = USUAL_STREAMS, request: Asking = native) -> AsyncIterator[Crowd]:
    """Streams that flow for as long as the block lasts, and must then end whole. `delays` begins with the block."""
    crowd = Crowd()
    await crowd.grow(server, streams, request)
    await server.model.order("/start")
    await asyncio.sleep(_SETTLE_SECONDS)
    del crowd.delays[:]
    yield crowd
    await server.model.order("/stop")
    await crowd.finish()


@dataclass
class Window:
    """A steady stretch: nothing starts or ends in it."""

    streams: int
    meter: Meter
    delays: Sequence[int]
    """One for each delta that arrived in it."""
    all_deltas: int
    """Those of its streams, from their start to their end."""

    @property
    def cpu_per_delta(self) -> float:
        """Microseconds, over all the server's processes."""
        return self.meter.total / len(self.delays) * 1e6

    @property
    def cpu_by_role(self) -> dict[str, float]:
        return {role: used / len(self.delays) * 1e6 for role, used in self.meter.roles.items()}

    @property
    def pace(self) -> float:
        """The deltas that arrived in it, as a share of the nominal rate."""
        return len(self.delays) / (self.streams * RATE * self.meter.elapsed)


async def steady_window(
    server: Server, seconds: float, streams: int = USUAL_STREAMS, request: Asking = native
) -> Window:
    async with flowing(server, streams, request) as crowd:
        with Meter(server) as meter:
            await asyncio.sleep(seconds)
        delays = crowd.delays[:]
    return Window(streams, meter, delays, sum(stream.deltas for stream in crowd.streams))


def median_window(windows: list[Window]) -> Window:
    return sorted(windows, key=lambda window: window.cpu_per_delta)[len(windows) // 2]
