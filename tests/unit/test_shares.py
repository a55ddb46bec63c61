"""Heavy work waits for its own user's and tenant's share, and for nobody else's."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from regie.live.records import Owner
from regie_gateway.http.shares import Share, Shares

MB = 2**20
ANA, BOB, CAT, STRANGER = Owner("shop", "ana"), Owner("shop", "bob"), Owner("shop", "cat"), Owner("other")


class Requests:
    def __init__(self):
        self.shares, self.tasks, self.holding = Shares(), {}, set()

    async def begin(self, name, owner, size=None):
        """A request that takes a turn or, given a size, memory, and keeps it until it is ended."""

        async def hold():
            async with AsyncExitStack() as held:
                share = Share(self.shares, owner, held)
                await (share.reserve(size) if size else held.enter_async_context(share.turn()))
                self.holding.add(name)
                held.callback(self.holding.remove, name)
                await asyncio.Future()

        self.tasks[name] = asyncio.create_task(hold())
        await self._settle()

    async def end(self, *names):
        for name in names:
            self.tasks[name].cancel()
        await self._settle()

    async def _settle(self):
        for _ in range(10):
            await asyncio.sleep(0)


@pytest.fixture
async def requests():
    made = Requests()
    yield made
    await made.end(*made.tasks)


async def test_users_take_turns_and_another_tenant_never_waits(requests):
    for name, owner in {"a1": ANA, "a2": ANA, "a3": ANA, "b": BOB, "c": CAT, "s": STRANGER}.items():
        await requests.begin(name, owner)
    assert requests.holding == {"a1", "b", "s"}
    await requests.end("a1", "a2")
    assert requests.holding == {"b", "c", "s"}
    await requests.end("b")
    assert requests.holding == {"a3", "c", "s"}


async def test_memory_is_bounded_and_what_exceeds_a_share_still_gets_through(requests):
    for name, owner, megabytes in [("huge", ANA, 900), ("a", ANA, 2), ("b", BOB, 90), ("c", CAT, 30)]:
        await requests.begin(name, owner, megabytes * MB)
    await requests.begin("small", ANA, 1000)
    await requests.begin("s", STRANGER, 900 * MB)
    assert requests.holding == {"huge", "b", "small", "s"}
    await requests.end("huge")
    assert requests.holding == {"a", "b", "c", "small", "s"}
