"""When a cron expression is next due in a time zone. No I/O but the reading of zones."""

import functools
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from regie.db.columns import microseconds

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def next_tick(cron: str, timezone: str, after_us: int) -> int:
    """The first tick after that moment. Raises ValueError for an expression that has none."""
    expression = _ALIASES.get(cron.lower(), cron)
    if len(expression.split()) != 5:
        raise ValueError(f"has five fields (minute, hour, day, month, weekday), or is one of {', '.join(_ALIASES)}")
    try:
        ticks = map(microseconds, CronSim(expression, datetime.fromtimestamp(after_us // 10**6, ZoneInfo(timezone))))
        return next(tick for tick in ticks if tick > after_us)  # In an hour that repeats, the first may be past.
    except CronSimError as error:
        raise ValueError(f"is not a cron expression: {str(error).lower()}") from None
    except StopIteration:
        raise ValueError("is never due") from None


def zone_named(given: str) -> str:
    """A zone's name as the IANA spells it. Raises ValueError if there is none."""
    if not (name := _zones().get(given.lower())):
        raise ValueError("is not the name of a time zone, such as Europe/Paris or UTC")
    return name


@functools.cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}
