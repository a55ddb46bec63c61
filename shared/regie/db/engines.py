"""From `REGIE_DATABASE_URL` to pools of connections, and all else that differs between SQLite and Postgres."""

import asyncio
import re
import sqlite3
import ssl
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakSet

import asyncpg
from sqlalchemy import URL, Connection, event, exc, text
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.pool import ConnectionPoolEntry

from regie.errors import DatabaseAwayError, SetupError
from regie.settings import Settings

DEV_URL_FILE = Path(".regie/database.url")

_WRITERS = 2
_NOT_ALLOWED = "42501"
_CONNECT_TIMEOUT, _BUSY_TIMEOUT = 3, 10
_POSTGRES_SESSION = (
    # A process that freezes in a transaction must not keep its locks. See also `end_stalled`.
    "SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '20s'; SET application_name = 'regie';"
    "SET jit = off"
)
_PLANNED_ANEW = {"prepared_statement_cache_size": 0, "prepared_statement_name_func": lambda: ""}
"""SQLAlchemy keeps no prepared statement, since the best index for a listing depends on the tenant or status that it
asks for. The driver keeps those of `fetch`, and Postgres their plans."""
_QUERY_FAULTS = (
    *(exc.IntegrityError, exc.ProgrammingError, exc.DataError),
    *(asyncpg.SyntaxOrAccessError, asyncpg.DataError, sqlite3.ProgrammingError),
)
_DRIVER_ERRORS = (
    *(exc.DBAPIError, exc.EmulatedDBAPIException, OSError, sqlite3.Error),
    *(asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError),
)
_END_STALLED = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
    " WHERE datname = current_database() AND usename = current_user AND application_name = 'regie'"
    " AND state = 'active' AND wait_event_type = 'Client' AND state_change < now() - interval '10s'"
    " AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity WHERE wait_event_type = 'Lock')"
)
# Redis lets go of what is committed, so a commit has to be on the disk. Erased text is overwritten.
_SQLITE_PRAGMAS = ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON", "journal_size_limit = 67108864")
_ENDS_IN_PASSWORD = re.compile(r"[^/?#]*(/[^?]*|(/[^?]*)?\?[^=]*|#.*|@[^/?#]*)@")
"""An unescaped password ends the host early, and would be shown as a part of the address."""
_HAS_OPTIONS = re.compile(r"\?\w+=")
_BAD_OPTION = (asyncpg.UndefinedObjectError, asyncpg.CantChangeRuntimeParamError, asyncpg.InvalidParameterValueError)
"""The driver sends the options of a URL that it does not know to Postgres, as settings."""
_NOT_A_URL = (
    "REGIE_DATABASE_URL is not a postgresql://user@host/name or sqlite:///PATH URL. If the password has "
    "characters such as / ? # or @, percent-encode them or give it in REGIE_DATABASE_PASSWORD."
)


class MisconfiguredError(DatabaseAwayError):
    """Postgres turns Régie down. That stops a process from starting, and is an outage for one that runs."""


class Engines(NamedTuple):
    """Reads have a pool of their own, so that they never wait behind writes that wait for a lock."""

    reading: AsyncEngine
    writing: AsyncEngine
    probing: AsyncEngine
    sockets: "Iterable[asyncpg.Connection[asyncpg.Record]]" = ()
    """All their connections to Postgres, idle or in use."""

    def cut(self) -> None:
        """Close the connections to Postgres, without waiting for its answer. The pools open new ones."""
        for connection in list(self.sockets):
            connection.terminate()

    async def dispose(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                for engine in (self.reading, self.writing, self.probing):
                    await engine.dispose()


def database_url(settings: Settings) -> str:
    if settings.redis_url and settings.database_url:
        return settings.database_url.get_secret_value()
    if not settings.redis_url and DEV_URL_FILE.exists():
        return DEV_URL_FILE.read_text()
    raise SetupError(
        "REGIE_DATABASE_URL is not set. Régie keeps threads, runs and keys in a database: "
        "postgresql://user@host/name, or sqlite:///PATH on one machine."
    )


def address(settings: Settings) -> str:
    """Where the database is, without credentials."""
    scheme, _, rest = database_url(settings).partition("://")
    return rest[1:] if scheme.lower() == "sqlite" else rest.partition("?")[0].rpartition("@")[2]


def create(settings: Settings) -> Engines:
    """Engines that connect on first use."""
    scheme, _, rest = database_url(settings).partition("://")
    match scheme.lower().partition("+")[0]:
        case "sqlite" if _HAS_OPTIONS.search(rest):
            raise SetupError("REGIE_DATABASE_URL takes no options for SQLite. Remove the ? and what follows it.")
        case "sqlite" if rest.startswith("/") and rest.strip("/") not in ("", ":memory:"):
            return _sqlite(Path(rest[1:]).expanduser(), settings.database_connections)
        case "postgresql" | "postgres" if not _ENDS_IN_PASSWORD.match(rest):
            password = settings.database_password and settings.database_password.get_secret_value()
            return _postgres(f"postgresql://{rest}", password or None, settings.database_connections)
    raise SetupError(_NOT_A_URL)


def outage(error: Exception) -> DatabaseAwayError | None:
    """What is wrong, if this error tells of the database's state and not of a fault in a query."""
    if isinstance(error, TimeoutError | exc.TimeoutError):
        return DatabaseAwayError("no answer in time")
    if not isinstance(error, _DRIVER_ERRORS):
        return None
    cause = error.orig if isinstance(error, exc.DBAPIError) else error
    said = str(cause).partition("\n")[0] or type(cause).__name__
    if getattr(cause, "sqlstate", None) == _NOT_ALLOWED:
        return MisconfiguredError(f"Postgres says: {said}. Make Régie's user the owner of its database.")
    return None if isinstance(error, _QUERY_FAULTS) else DatabaseAwayError(said)


async def fetch(engine: AsyncEngine, sql: str, arguments: Sequence[Any]) -> Sequence[Sequence[Any]]:
    """Run SQL on the driver's own connection, lent by the engine's pool. One that is interrupted is not used again."""
    with closing(await engine.raw_connection()) as lent:
        driver: Any = lent.driver_connection
        rows = driver.execute_fetchall(sql, arguments) if engine.name == "sqlite" else driver.fetch(sql, *arguments)
        try:
            return list(await rows)
        except BaseException:
            lent.invalidate()
            raise


def lock_schema(connection: Connection) -> None:
    """Shut out others who would change the schema, until the transaction ends. In SQLite every transaction does."""
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('regie'))"))


def end_stalled(connection: Connection) -> None:
    """End the transactions that hold others up because their process froze in mid-statement.

    Postgres does not count those as idle, so none of its time-outs applies.
    """
    if connection.dialect.name == "postgresql":
        connection.execute(_END_STALLED)


def _pool(size: int, **options: Any) -> dict[str, Any]:
    return {"pool_size": size, "max_overflow": 0, "pool_use_lifo": True, "hide_parameters": True, **options}


_AUTOCOMMIT: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "skip_autocommit_rollback": True}


def _postgres(url: str, password: str | None, readers: int) -> Engines:
    sockets: WeakSet[asyncpg.Connection[asyncpg.Record]] = WeakSet()

    async def connect(plans: str) -> "asyncpg.Connection[asyncpg.Record]":
        try:
            connection = await asyncpg.connect(url, password=password, timeout=_CONNECT_TIMEOUT)
        except asyncpg.InvalidAuthorizationSpecificationError:
            raise MisconfiguredError("The database refused the user or the password, or needs one.") from None
        except asyncpg.InvalidCatalogNameError as error:
            raise MisconfiguredError(f"Postgres says that {error}. Create it, or mend REGIE_DATABASE_URL.") from None
        except ssl.SSLCertVerificationError as error:
            raise MisconfiguredError(f"The database's certificate is refused: {error.verify_message}") from None
        except (*_BAD_OPTION, asyncpg.ClientConfigurationError) as error:
            raise MisconfiguredError(f"Mend or remove an option of REGIE_DATABASE_URL: {error}") from None
        except (ValueError, OverflowError):  # Its message could quote the password.
            raise MisconfiguredError(_NOT_A_URL) from None
        sockets.add(connection)
        if (encoding := connection.get_settings().server_encoding) not in ("UTF8", "SQL_ASCII"):
            connection.terminate()
            raise MisconfiguredError(f"The database's encoding is {encoding}. Régie needs one in UTF8.")
        await connection.execute(f"{_POSTGRES_SESSION}; SET plan_cache_mode = {plans}")
        return connection

    def refuse_if_closed(_: object, entry: ConnectionPoolEntry, __: object) -> None:
        if entry.driver_connection and entry.driver_connection.is_closed():
            raise exc.DisconnectionError

    def engine(size: int, plans: str, statements: dict[str, Any], **options: Any) -> AsyncEngine:
        connect_args = {"async_creator_fn": partial(connect, plans), **statements}
        made = create_async_engine("postgresql+asyncpg://", connect_args=connect_args, **_pool(size, **options))
        event.listen(made.sync_engine, "checkout", refuse_if_closed)
        return made

    reading = engine(readers, "auto", _PLANNED_ANEW, **_AUTOCOMMIT)
    writing = engine(_WRITERS, "force_custom_plan", {}, isolation_level="READ COMMITTED")
    return Engines(reading, writing, engine(1, "auto", {}, **_AUTOCOMMIT), sockets)


def _sqlite(path: Path, readers: int) -> Engines:
    _create_file(path)

    def configure(connection: Any, _: object) -> None:
        connection.isolation_level = None  # The driver would begin transactions by its own guesses.
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    def engine(size: int, **options: Any) -> AsyncEngine:
        url = URL.create("sqlite+aiosqlite", database=str(path.resolve()))
        made = create_async_engine(url, connect_args={"timeout": _BUSY_TIMEOUT}, **_pool(size, **options))
        event.listen(made.sync_engine, "connect", configure)
        return made

    writing = engine(1)
    event.listen(writing.sync_engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    return Engines(engine(readers, **_AUTOCOMMIT), writing, engine(1, **_AUTOCOMMIT))


def _create_file(path: Path) -> None:
    """Make the file if need be: for its user alone, and with a write-ahead log, so that reads never wait."""
    try:
        if not path.exists():
            path.touch(mode=0o600)
        while not _switch_to_wal(path):
            pass
    except (OSError, sqlite3.Error) as error:
        raise SetupError(f"Cannot open the database {path}: {getattr(error, 'strerror', None) or error}.") from None


def _switch_to_wal(path: Path) -> bool:
    """False if another process is doing the same, for which SQLite does not wait."""
    connection = sqlite3.connect(path, timeout=_BUSY_TIMEOUT)
    try:
        connection.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    finally:
        connection.close()
    return True
