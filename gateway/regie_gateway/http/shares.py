"""Shares out a gateway's threads, database connections and memory, so that no caller's heavy work takes them all.

Work beyond a share waits, in order. It waits for its user's share first, so a tenant's users take turns.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass

from regie.live.records import Owner

LARGE = 2**20
"""Bytes from which a body or a reply is heavy."""
STALL = 60
"""Seconds after which a large transfer that makes no progress is given up, since it holds memory."""

_USER_TURNS, _TENANT_TURNS = 1, 2
"""Fewer than there are threads for media, and connections for reads."""
_USER_BYTES, _TENANT_BYTES = 96 * 2**20, 256 * 2**20
_MOST_BYTES = 160 * 2**20
"""What one request counts as at most, so that smaller ones fit beside it."""


@dataclass(eq=False)
class _Claim:
    amount: int
    granted: asyncio.Event


class Allowance:
    """A semaphore for each key, whose holders take any amount. One that wants more than there is takes all."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._lines: dict[Hashable, deque[_Claim]] = {}
        """Each key's claims in their order, so those that are granted come first."""

    @asynccontextmanager
    async def take(self, key: Hashable, amount: int) -> AsyncIterator[None]:
        line, claim = self._lines.setdefault(key, deque()), _Claim(min(amount, self._capacity), asyncio.Event())
        line.append(claim)
        try:
            self._grant(line)
            await claim.granted.wait()
            yield
        finally:
            line.remove(claim)
            self._grant(line)
            if not line:
                del self._lines[key]

    def _grant(self, line: deque[_Claim]) -> None:
        left = self._capacity
        for claim in line:
            if (left := left - claim.amount) < 0:
                return
            claim.granted.set()


class _Resource:
    def __init__(self, per_user: int, per_tenant: int) -> None:
        self._users, self._tenants = Allowance(per_user), Allowance(per_tenant)

    @asynccontextmanager
    async def take(self, owner: Owner, amount: int) -> AsyncIterator[None]:
        of_user = nullcontext() if owner.user is None else self._users.take(owner, amount)
        async with of_user, self._tenants.take(owner.tenant, amount):
            yield


class Shares:
    """What all of a gateway's callers hold."""

    def __init__(self) -> None:
        self.turns = _Resource(_USER_TURNS, _TENANT_TURNS)
        self.memory = _Resource(_USER_BYTES, _TENANT_BYTES)


class Share:
    """One request's way to its owner's share. `held` is closed when the request no longer needs its memory."""

    def __init__(self, shares: Shares, owner: Owner, held: AsyncExitStack) -> None:
        self._shares, self._owner, self._held = shares, owner, held
        self._has_turn = False
        self.reserved = 0

    async def reserve(self, size: int) -> None:
        """Wait for room for a body or a reply of this size. Call it once and outside a turn, or it could deadlock."""
        assert not self._has_turn and not self.reserved
        if size >= LARGE:
            await self._held.enter_async_context(self._shares.memory.take(self._owner, min(size, _MOST_BYTES)))
            self.reserved = size

    @asynccontextmanager
    async def turn(self, *, needed: bool = True) -> AsyncIterator[None]:
        """A turn at heavy work: decoding, a listing, or a large read or write. It must never wait for the client."""
        if self._has_turn or not needed:
            yield
            return
        async with self._shares.turns.take(self._owner, 1):
            self._has_turn = True
            try:
                yield
            finally:
                self._has_turn = False
