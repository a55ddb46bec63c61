"""The column types that mean the same in SQLite and in Postgres."""

import re
from datetime import UTC, datetime, timedelta

from sqlalchemy import DateTime, Dialect, Text, TypeDecorator

from regie.wire import jsontext

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_ESCAPE = "\x10"
_ESCAPED = re.compile(f"{_ESCAPE}(.)", re.DOTALL)


class AnyText(TypeDecorator[str]):
    """Any text, sorted by its bytes. Postgres cannot hold a NUL, so that is stored as U+0010 and `0`."""

    impl = Text().with_variant(Text(collation="C"), "postgresql")
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and jsontext.mend(value).replace(_ESCAPE, _ESCAPE * 2).replace("\0", f"{_ESCAPE}0")

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        if value is None or _ESCAPE not in value:
            return value
        return _ESCAPED.sub(lambda escaped: "\0" if escaped[1] == "0" else escaped[1], value)


class Moment(TypeDecorator[int]):
    """A timestamp in SQL, and microseconds since 1970 in Python."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else _EPOCH + value * _MICROSECOND

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else microseconds(value)


def microseconds(when: datetime) -> int:
    """Microseconds since 1970. A time with no zone is in UTC."""
    return (when.replace(tzinfo=when.tzinfo or UTC) - _EPOCH) // _MICROSECOND
