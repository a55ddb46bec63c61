"""The database's schema, and how it is set up."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

from regie.db import Database, schema, tables
from regie.errors import SetupError
from regie.settings import Settings
from tests.support.postgres import new_database


@pytest.fixture
def settings(tmp_path):
    return Settings(redis_url=f"unix://{tmp_path}/unused.sock", database_url=new_database(tmp_path))


async def test_the_revisions_give_exactly_the_tables(settings):
    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert context.get_current_revision() == schema.REVISION
        return compare_metadata(context, tables.metadata)

    async with Database(settings) as database:
        await schema.ensure(database)
        async with database.transaction() as transaction:
            assert await transaction.run_sync(differences) == []


def set_up(settings, barrier):
    async def fleet_ids():
        async with Database(settings) as database:
            await schema.ensure(database)
            return [row.id for row in await database.read(select(tables.fleet))]

    barrier.wait()
    return asyncio.run(fleet_ids())


def test_several_processes_set_up_one_database_at_once(settings):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with context.Manager() as manager, ProcessPoolExecutor(4, context) as pool:
        first, *others = pool.map(set_up, [settings] * 4, [manager.Barrier(4)] * 4)
    assert len(first) == 1 and others == [first] * 3


@pytest.mark.parametrize(
    ("found", "upgrade", "advice"),
    [("9999", False, "Upgrade Régie"), ("9999", True, "Upgrade Régie"), ("0000", False, "Run `regie migrate`")],
)
async def test_another_schema_is_refused(settings, found, upgrade, advice):
    async with Database(settings) as database:
        await schema.ensure(database)
        async with database.transaction() as transaction:
            await transaction.execute(text(f"UPDATE {schema.VERSION_TABLE} SET version_num = '{found}'"))
        with pytest.raises(SetupError, match=advice):
            await schema.ensure(database, upgrade=upgrade)
