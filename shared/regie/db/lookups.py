"""Queries by key, on the way into every run. They are compiled once, and run on the driver's own connection.

SQLAlchemy's execution of such a query costs several times what the database spends on it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Dialect, Row, Select, result_tuple
from sqlalchemy.ext.asyncio import AsyncEngine

from regie.db import engines

AnySelect = Select[*tuple[Any, ...]]
Rows = Sequence[Row[*tuple[Any, ...]]]


class Lookup:
    """A fixed query that one plan serves, whatever its parameters. Each parameter is a single value."""

    def __init__(self, query: AnySelect) -> None:
        self._query = query
        self._compiled: dict[str, _Compiled] = {}

    async def run(self, engine: AsyncEngine, parameters: Mapping[str, Any]) -> Rows:
        if not (compiled := self._compiled.get(engine.name)):
            compiled = self._compiled[engine.name] = _Compiled(self._query, engine.dialect)
        return compiled.rows(await engines.fetch(engine, compiled.sql, compiled.arguments(parameters)))


class _Compiled:
    """A query's SQL in one dialect, and the conversions that its types make on the way in and out."""

    def __init__(self, query: AnySelect, dialect: Dialect) -> None:
        compiled, columns = query.compile(dialect=dialect), query.selected_columns
        binds = [(name, compiled.binds[name]) for name in compiled.positiontup or ()]
        self.sql = compiled.string
        self._constants = {name: bind.value for name, bind in binds if not bind.required}
        self._inward = [(name, bind.type.dialect_impl(dialect).bind_processor(dialect)) for name, bind in binds]
        self._outward = [column.type.dialect_impl(dialect).result_processor(dialect, None) for column in columns]
        self._row = result_tuple(columns.keys())

    def arguments(self, parameters: Mapping[str, Any]) -> list[Any]:
        values = {**self._constants, **parameters}
        return [convert(values[name]) if convert else values[name] for name, convert in self._inward]

    def rows(self, fetched: Sequence[Sequence[Any]]) -> Rows:
        columns = zip(self._outward, zip(*fetched, strict=True), strict=False)
        converted = [map(convert, values) if convert else values for convert, values in columns]
        return list(map(self._row, zip(*converted, strict=True)))
