"""Sets up an empty database, and brings an older one up to date, with the Alembic revisions in `migrations/`."""

from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table

from regie.db import Database, engines
from regie.errors import SetupError

REVISION = "0001"
"""The newest file in `migrations/versions`. Revisions are numbered, so that they can be compared."""
VERSION_TABLE = "regie_schema"


async def ensure(database: Database, *, upgrade: bool = False) -> None:
    """Set up an empty database. Raises SetupError for a newer one and, without `upgrade`, for an older one."""
    async with database.transaction(timeout=None) as transaction:
        await transaction.run_sync(_ensure, upgrade)


def _ensure(connection: Connection, upgrade: bool) -> None:
    engines.lock_schema(connection)
    is_set_up = inspect(connection).has_table(VERSION_TABLE)
    found = connection.scalar(select(column("version_num")).select_from(table(VERSION_TABLE))) if is_set_up else None
    if found == REVISION:
        return
    if found and found > REVISION:
        raise SetupError(f"The database has schema {found}, and this release knows only {REVISION}. Upgrade Régie.")
    if found and not upgrade:
        raise SetupError(f"The database has schema {found}. Run `regie migrate` to bring it up to date.")
    from alembic import command, config  # A slow import, which is seldom needed.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(settings, REVISION)
