"""Runs whose model call is deferred to a provider's batch. `db/deferred.py` has the calls themselves."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from regie.live import Live

_AT_ONCE = 50


class Unsent(Struct):
    """`max_tokens` is what the budgets have allowed the call."""

    run: str
    call: str
    max_tokens: int


async def any_unsent(live: Live, agents: Collection[str]) -> bool:
    return bool(agents) and bool(await live.command("EXISTS", *map(live.keys.unsent, agents)))


async def unsent(live: Live, agent: str, most: int) -> list[Unsent]:
    """About so many of the agent's oldest calls that are not known to be with the provider."""
    found: list[Unsent] = []
    while len(found) < most and (
        more := await live.script("list_unsent", {"agent": agent, "skip": len(found)}, list[Unsent])
    ):
        found += more
    return found


async def advance(live: Live, calls: Sequence[tuple[str, str]], *, answered: bool) -> None:
    """Note that these calls, each after its run, are with the provider; or queue their runs, if they are answered."""
    done = 0
    while done < len(calls):
        done += await live.script(
            "advance_deferred", {"calls": calls[done : done + _AT_ONCE], "answered": answered}, int
        )
