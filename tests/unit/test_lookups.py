"""A lookup goes past SQLAlchemy's execution, and has to give what a read gives: its rows, and its failures."""

import asyncio

import pytest
from sqlalchemy import bindparam, column, func, insert, select, table, text

from regie.db import Database, tables
from regie.db.lookups import Lookup
from regie.errors import DatabaseAwayError
from regie.settings import Settings
from tests.support.ports import free_port
from tests.support.postgres import new_database

ODD = "a\0b \x10 \x100 % ? $1 :name ' 😀"
TENANTS = select(tables.tenants).where(tables.tenants.c.name == bindparam("name"), tables.tenants.c.served_at > 0)
NAMED = Lookup(TENANTS)


def database_at(url):
    return Database(Settings(redis_url="unix:///unused.sock", database_url=url, database_connections=1))


@pytest.fixture
async def database(tmp_path):
    async with database_at(new_database(tmp_path)) as database:
        async with database.transaction() as transaction:
            await transaction.run_sync(tables.tenants.create)
            await transaction.execute(insert(tables.tenants), {"name": ODD, "paused": True, "served_at": 10**15 + 1})
        yield database


async def test_it_converts_values_as_a_read_does(database):
    (row,) = await database.look_up(NAMED, name=ODD)
    assert [row] == await database.read(TENANTS, {"name": ODD})
    assert (row.name, row.served_at) == (ODD, 10**15 + 1) and row.paused is True
    assert await database.look_up(NAMED, name="a") == []


async def test_one_that_is_cancelled_at_any_moment_leaves_the_pool_whole(database):
    for steps in range(8):
        lookup = asyncio.create_task(database.look_up(NAMED, name="a"))
        for _ in range(steps):
            await asyncio.sleep(0)
        lookup.cancel()
        await asyncio.wait([lookup])
        assert len(await database.look_up(NAMED, name=ODD)) == 1


async def test_a_faulty_query_is_an_outage_only_where_it_is_one_for_a_read(database):
    faulty = select(func.count()).select_from(table("missing")).where(column("name") == bindparam("name"))
    failures = await asyncio.gather(
        database.look_up(Lookup(faulty), name="a"), database.read(faulty, {"name": "a"}), return_exceptions=True
    )
    assert all("missing" in str(failure) for failure in failures)
    assert len({isinstance(failure, DatabaseAwayError) for failure in failures}) == 1


async def test_a_server_that_is_not_there_is_an_outage():
    async with database_at(f"postgresql://regie@127.0.0.1:{free_port()}/regie") as database:
        with pytest.raises(DatabaseAwayError):
            await database.look_up(NAMED, name="a")


async def test_postgres_keeps_the_plan_of_a_lookup_and_none_of_a_read(database):
    if database.engines.reading.name != "postgresql":
        pytest.skip("Only Postgres plans by a query's parameters.")
    for _ in range(8):
        await database.look_up(NAMED, name="a")
        await database.read(select(tables.tenants.c.name).where(tables.tenants.c.limits == "{}"))
    (kept,) = await database.read(text("SELECT statement, generic_plans FROM pg_prepared_statements"))
    assert "served_at" in kept.statement and kept.generic_plans
