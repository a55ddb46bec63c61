"""Redis's copy of what the scripts need from the database: the fleet's settings, limits, pauses, today's spending."""

from typing import Self

from msgspec import Struct

from regie.errors import SetupError
from regie.live import Live
from regie.settings import Settings

FORMAT = 2
"""The version of what Redis holds. Raise it, with a migration, when older data can no longer be read as it is."""


class FleetSettings(Struct, frozen=True):
    """The settings that hold for the whole fleet, whichever process acts on them. Durations are in milliseconds."""

    lease: int
    queue_timeout: int
    background_queue_timeout: int
    run_timeout: int
    confirm_timeout: int
    log_retention: int
    run_retention: int
    thread_retention: int | None
    daily_budget_usd: float

    @classmethod
    def of(cls, settings: Settings) -> Self:
        def ms(seconds: float) -> int:
            return max(round(seconds * 1000), 1)

        return cls(
            lease=ms(settings.lease_seconds),
            queue_timeout=ms(settings.queue_timeout),
            background_queue_timeout=ms(settings.background_queue_timeout),
            run_timeout=ms(settings.run_timeout),
            confirm_timeout=ms(settings.confirm_timeout),
            log_retention=ms(settings.log_retention),
            run_retention=ms(settings.run_retention),
            thread_retention=ms(settings.thread_retention) if settings.thread_retention else None,
            daily_budget_usd=settings.daily_budget_usd,
        )


class Stamp(Struct, frozen=True):
    """Which database a Redis was set up from, in which of its epochs, and which version of the policy it has."""

    database: str
    epoch: str
    version: int


class Update(Struct, kw_only=True):
    epoch: str | None = None
    """If given, nothing is written unless Redis has this epoch. So a copy that a wipe cuts in two is never stamped."""
    limits_json: dict[str, str] = {}
    """By tenant."""
    paused: dict[str, bool] = {}
    """By scope."""
    spent_today: dict[str, int] = {}
    """Nanodollars, by scope."""
    fleet: dict[str, str] = {}
    """The fields of the stamp, and `settings`."""


async def stamp(live: Live) -> Stamp | None:
    """Redis's stamp, or None if it is empty. Raises SetupError if its data is of another format."""
    keys = live.keys
    found, migration, (database, epoch, version) = await live.pipeline(
        [("GET", keys.format), ("EXISTS", keys.migration), ("HMGET", keys.fleet(), *Stamp.__struct_fields__)]
    )
    refuse_newer(int(found or FORMAT))
    if migration:
        raise SetupError("A migration of the data in Redis has not finished. Run `regie migrate` again.")
    if int(found or FORMAT) < FORMAT:
        raise SetupError(f"Redis holds Régie data in format {int(found)}. Run `regie migrate` to bring it up to date.")
    return Stamp(database.decode(), epoch.decode(), int(version)) if database else None


def refuse_newer(found: int) -> None:
    if found > FORMAT:
        raise SetupError(
            f"Redis holds Régie data in format {found}, and this release knows only format {FORMAT}. Upgrade Régie."
        )


async def update(live: Live, changes: Update) -> None:
    await live.script("set_policy", changes, bool)


async def set_marker(live: Live, key: str, value: str | int) -> None:
    """Set a key outside the partitions. It goes through a script, which a full Redis still takes."""
    await live.command("EVAL", "#!lua flags=allow-oom\nreturn redis.call('SET', KEYS[1], ARGV[1])", 1, key, value)


async def fleet_settings_json(live: Live) -> bytes | None:
    stored: bytes | None = await live.command("HGET", live.keys.fleet(), "settings")
    return stored


async def paused_scopes(live: Live) -> list[str]:
    return sorted(scope.decode() for scope in await live.command("SMEMBERS", live.keys.paused()))
