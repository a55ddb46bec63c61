"""`INSERT … ON CONFLICT`, for either database."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Insert, Table, case, func
from sqlalchemy.dialects import postgresql, sqlite

from regie.db import Transaction

Columns = tuple[str, ...]


async def upsert(
    transaction: Transaction,
    table: Table,
    rows: Sequence[Mapping[str, Any]],
    *,
    replace: Columns = (),
    add: Columns = (),
    greater: Columns = (),
    fill: Columns = (),
) -> None:
    """Insert rows. In one that exists, `replace` some columns, `add` to some, keep the `greater`, and `fill` nulls."""
    if rows:
        await transaction.execute(_statement(transaction.dialect.name, table, replace, add, greater, fill), rows)


async def insert_new(transaction: Transaction, table: Table, row: Mapping[str, Any]) -> bool:
    """Insert a row unless its key is taken. Returns whether it did."""
    statement = _statement(transaction.dialect.name, table, (), (), (), ()).returning(*table.primary_key)
    return (await transaction.execute(statement, row)).first() is not None


@functools.cache
def _statement(dialect: str, table: Table, replace: Columns, add: Columns, greater: Columns, fill: Columns) -> Insert:
    insert = (postgresql if dialect == "postgresql" else sqlite).insert(table)
    old, new = table.c, insert.excluded
    changes = {
        **{name: new[name] for name in replace},
        **{name: old[name] + new[name] for name in add},
        **{name: case((new[name] > old[name], new[name]), else_=old[name]) for name in greater},
        **{name: func.coalesce(old[name], new[name]) for name in fill},
    }
    statement: Insert = (
        insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes)
        if changes
        else insert.on_conflict_do_nothing()
    )
    return statement
