"""How much of its limits a scope is using now."""

from collections.abc import Sequence

from regie.live import Live
from regie.live.records import DAY_MS, NANO
from regie.wire.states import Status
from regie.wire.views import Standing


async def read(live: Live, scopes: Sequence[str]) -> list[Standing]:
    """The standing of each scope, less `stored_mb`, which the database knows."""
    keys, now = live.keys, await live.now()
    commands = [
        command
        for scope in scopes
        for command in (
            ("ZCOUNT", keys.recent(scope), f"({now - 60_000}", "+inf"),
            ("SCARD", keys.active(scope, Status.RUNNING)),
            ("SCARD", keys.active(scope, Status.QUEUED)),
            ("SCARD", keys.streams(scope)),
            ("HMGET", keys.ledger(now // DAY_MS, scope), "spent", "reserved"),
        )
    ]
    replies = iter(await live.together(*commands))
    return [
        Standing(recent, running, queued, streams, int(spent or 0) / NANO, int(reserved or 0) / NANO)
        for recent, running, queued, streams, (spent, reserved) in zip(*[replies] * 5, strict=True)
    ]
