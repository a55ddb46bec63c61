"""When a schedule is due."""

from datetime import UTC, datetime

import pytest

from regie.db.columns import microseconds
from regie_gateway.schedules.cron import next_tick


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("0 9 * * *", "2027-03-27T00:00", ["03-27 08:00", "03-28 07:00"]),
        ("30 2 * * *", "2027-03-27T12:00", ["03-28 01:00", "03-29 00:30"]),
        ("30 2 * * *", "2027-10-30T12:00", ["10-31 00:30", "11-01 01:30"]),
        ("30 2 * * *", "2027-10-31T01:10", ["11-01 01:30"]),
        ("@Hourly", "2027-10-30T23:30", ["10-31 00:00", "10-31 01:00", "10-31 02:00"]),
        ("0 12 L * *", "2028-02-01T00:00", ["02-29 11:00"]),
    ],
)
def test_ticks_in_paris_as_utc(cron, after, expected):
    at_us, found = microseconds(datetime.fromisoformat(after)), []
    for _ in expected:
        at_us = next_tick(cron, "Europe/Paris", at_us)
        found.append(f"{datetime.fromtimestamp(at_us / 1e6, UTC):%m-%d %H:%M}")
    assert found == expected
