"""Files: uploads, and the large content of runs, each stored once and named by a reference in the history."""

import secrets
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, exists, insert, select, update

from regie.db import Database, Row, Transaction, cursors, storage
from regie.db.cursors import Cursor
from regie.db.lookups import Lookup
from regie.db.tables import chapters, file_contents, files, runs
from regie.wire.views import FileView

_CHECK_AFTER_US = 600 * 10**6
"""Far longer than an admission and its archive can take."""


class Origin(StrEnum):
    UPLOAD = "upload"
    """It stays until its owner deletes it."""
    INPUT = "input"
    """It was sent inline, and goes with its thread, or with its run's input."""
    SHOWN = "shown"
    """A tool with `show_result` returned it. It goes with its run."""
    HIDDEN = "hidden"
    """Only the history refers to it, and no caller may read it."""


class File(NamedTuple):
    id: str
    tenant: str
    owner: str
    origin: Origin
    name: str
    media_type: str
    size: int
    run_id: str | None = None
    thread: str | None = None
    pages: int | None = None

    def view(self) -> FileView:
        return FileView(self.id, self.name, self.media_type, self.size)


class NewFile(NamedTuple):
    file: File
    content: bytes


_FILES = select(*(files.c[name] for name in File._fields))
_WITH_CONTENT = Lookup(
    _FILES.add_columns(file_contents.c.content)
    .join_from(files, file_contents)
    .where(files.c.id == bindparam("id"), files.c.owner == bindparam("owner"))
)


def new_file_id() -> str:
    return f"file_{secrets.token_hex(12)}"


async def add(transaction: Transaction, new: Sequence[NewFile], now_us: int) -> None:
    if not new:
        return
    times = [{"created_at": now_us, "check_at": file.run_id and now_us + _CHECK_AFTER_US} for file, _ in new]
    await transaction.execute(insert(files), [one.file._asdict() | more for one, more in zip(new, times, strict=True)])
    await transaction.execute(insert(file_contents), [{"id": file.id, "content": content} for file, content in new])
    await storage.count(transaction, [(file.tenant, file.owner, file.size) for file, _ in new])


async def get(database: Database, ids: Collection[str]) -> dict[str, File]:
    """Those of these files that exist, by id."""
    return {row.id: _file(row) for row in await database.read(_FILES.where(files.c.id.in_(ids)))}


async def uploads(
    database: Database, owner: str, limit: int, cursor: Cursor | None
) -> tuple[list[File], Cursor | None]:
    """A page of an owner's uploads, newest first."""
    query = _FILES.where(files.c.owner == owner, files.c.origin == Origin.UPLOAD)
    rows, following = await cursors.page(database, query, files.c.created_at, files.c.id, limit, cursor)
    return list(map(_file, rows)), following


async def read(database: Database, id: str, owner: str) -> tuple[File, bytes] | None:
    """One of an owner's files, with its content."""
    rows = await database.look_up(_WITH_CONTENT, id=id, owner=owner)
    return (_file(rows[0]), rows[0].content) if rows else None


async def delete_by_id(transaction: Transaction, ids: Collection[str]) -> None:
    await _delete(transaction, files.c.id.in_(ids))


async def delete_of_runs(transaction: Transaction, run_ids: Collection[str], *origins: Origin) -> None:
    """Delete these runs' files or, given `origins`, those of them."""
    if run_ids:
        await _delete(transaction, files.c.run_id.in_(run_ids), files.c.origin.in_(origins or tuple(Origin)))


async def delete_of_thread(transaction: Transaction, thread: str) -> None:
    await _delete(transaction, files.c.thread == thread)


async def delete_of_owner(transaction: Transaction, owner: str, most: int) -> bool:
    """Delete up to `most` of an owner's files. Returns whether there were any."""
    return await _delete(transaction, files.c.id.in_(select(files.c.id).where(files.c.owner == owner).limit(most)))


async def delete_orphans(transaction: Transaction, now_us: int, most: int) -> bool:
    """Delete files whose run was never admitted, as when a gateway died in between. Returns whether more are due."""
    due = (await transaction.scalars(select(files.c.id).where(files.c.check_at < now_us).limit(most))).all()
    if due:
        has_run = exists().where(runs.c.id == files.c.run_id) | exists().where(chapters.c.run_id == files.c.run_id)
        await _delete(transaction, files.c.id.in_(due), ~has_run)
        await transaction.execute(update(files).where(files.c.id.in_(due)).values(check_at=None))
    return len(due) == most


async def _delete(transaction: Transaction, *which: ColumnElement[bool]) -> bool:
    statement = delete(files).where(*which).returning(files.c.tenant, files.c.owner, files.c.size)
    gone = (await transaction.execute(statement)).all()
    await storage.count(transaction, gone, -1)
    return bool(gone)


def _file(row: Row) -> File:
    return File(*row[: len(File._fields)])._replace(origin=Origin(row.origin))
