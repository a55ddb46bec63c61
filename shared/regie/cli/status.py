"""`regie status`."""

import asyncio
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from regie.cli.shell import Json, print_json, print_table, with_store
from regie.errors import DatabaseAwayError

if TYPE_CHECKING:
    from regie.live.counters import Minute
    from regie.store import Store
    from regie.store.overview import Overview
    from regie.store.tenants import TenantPage

_TENANTS, _MINUTES = 10, 15
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def status(
    watch: Annotated[bool, typer.Option("--watch", help="Again every second, until Ctrl-C.")] = False,
    json: Json = False,
) -> None:
    """Show queues, workers, tenants and spending."""

    async def show(store: "Store") -> None:
        while True:
            await _show(store, json=json, clear=watch and sys.stdout.isatty())
            if not watch:
                return
            await asyncio.sleep(1)

    with suppress(KeyboardInterrupt):
        with_store(show, needs_database=False)


async def _show(store: "Store", *, json: bool, clear: bool) -> None:
    from msgspec.structs import asdict

    from regie.db import fleet
    from regie.live import counters
    from regie.store import overview
    from regie.store import tenants as stored_tenants

    tenants = None
    with suppress(DatabaseAwayError):
        await fleet.probe(store.db)
        tenants = await stored_tenants.page(store, _TENANTS)
    now = await overview.read(store)
    minutes = await counters.recent_minutes(store.live, _MINUTES)
    if json:
        print_json(asdict(now) | {"tenants": tenants, "minutes": minutes})
        return
    print(_CLEAR_SCREEN if clear else "", end="")
    _print_queues(now)
    _print_processes(now)
    if tenants:
        _print_tenants(tenants)
    _print_totals(now, minutes)


def _print_queues(now: "Overview") -> None:
    print_table(
        ("agent", "queued", "oldest", "running", "awaiting approval", "workers", "free slots", "state"),
        (
            (q.agent, q.depth, f"{q.oldest_wait_seconds:.1f} s", q.running, q.waiting, q.workers, q.free_slots, q.state)
            for q in now.queues
        ),
    )
    print()


def _print_processes(now: "Overview") -> None:
    print_table(
        ("process", "host", "pid", "load", "loop lag", "state"),
        (
            (
                process.id,
                process.host,
                process.pid,
                f"{process.used}/{process.slots} slots" if process.role == "worker" else f"{process.used} streams",
                f"{process.loop_lag * 1000:.0f} ms",
                "draining" if process.draining else "ok",
            )
            for process in now.workers + now.gateways
        ),
    )
    print()


def _print_tenants(tenants: "TenantPage") -> None:
    print_table(
        ("tenant", "runs a minute", "running", "queued", "streams", "today", "state"),
        (
            (
                tenant.name,
                f"{tenant.now.runs_last_minute}/{tenant.limits.runs_per_minute}",
                f"{tenant.now.running}/{tenant.limits.max_running}",
                f"{tenant.now.queued}/{tenant.limits.max_queued}",
                f"{tenant.now.streams}/{tenant.limits.max_streams}",
                f"${tenant.now.spent_usd:.2f}/${tenant.limits.daily_budget_usd:.2f}",
                "paused" if tenant.paused else "ok",
            )
            for tenant in tenants.data
        ),
    )
    more = tenants.total - len(tenants.data)
    print(f"and {more} more\n" if more else "")


def _print_totals(now: "Overview", minutes: "list[Minute]") -> None:
    ends = (f"{sum(getattr(minute, end) for minute in minutes)} {end}" for end in ("completed", "failed", "cancelled"))
    print(f"Last {len(minutes)} minutes: {', '.join(ends)}.")
    waiting = f"{now.outbox.depth} changes wait for it, the oldest for {now.outbox.oldest_seconds:.1f} s"
    print(f"The database is {'reachable' if now.database_reachable else 'UNREACHABLE'}; {waiting}.")
    print(f"Spent today (UTC): ${now.spent_today_usd:.2f} of ${now.daily_budget_usd:.2f}.", flush=True)
