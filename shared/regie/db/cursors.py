"""Paging from newest to oldest. A cursor is the time and the id of the last row that the caller has."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnElement, Select, or_

from regie.db import Database, Row

CURSOR = r"^[0-9]{1,16}(-[a-z0-9_]{1,40})?$"


class Cursor(NamedTuple):
    at_us: int
    id: str = ""

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        at_us, _, id = (text or "").partition("-")
        return cls(int(at_us), id) if text else None

    def __str__(self) -> str:
        return f"{self.at_us}-{self.id}"


async def page(
    database: Database,
    query: Select[*tuple[Any, ...]],
    at: ColumnElement[int],
    id: ColumnElement[str],
    limit: int,
    cursor: Cursor | None,
) -> tuple[Sequence[Row], Cursor | None]:
    """A page of a query's rows by falling `at`, and the cursor of the next page if there is one."""
    if cursor:
        query = query.where(at <= cursor.at_us, or_(at < cursor.at_us, id < cursor.id))
    query = query.add_columns(at.label("cursor_at"), id.label("cursor_id"))
    rows = await database.read(query.order_by(at.desc(), id.desc()).limit(limit + 1))
    return rows[:limit], Cursor(*rows[limit - 1][-2:]) if len(rows) > limit else None
