"""The memory of a run's owner and agent. Its edits take turns, keep within bounds, and wait out an outage."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine
from typing import Any, TypeVar

from regie import ToolError
from regie.db import Transaction, runs, storage
from regie.db.memories import Folder, LockedFolder
from regie.live import runs as live_runs
from regie.live.records import Owner, RefusedError, Run
from regie.runtime.retry import OUTAGES, persist
from regie.store import Store
from regie.tools.memory import Memory
from regie.wire import jsontext, memory_paths
from regie.wire.memory_paths import ROOT
from regie.wire.views import RunView

T = TypeVar("T")

MAX_FILES, MAX_FILE_BYTES = 256, 64 * 1024
_UNKNOWN = "The database went away as this edit was saved, so its outcome is unknown. Look before trying again."


class RunMemory(Memory):
    def __init__(self, store: Store, run: Run | RunView) -> None:
        self._store, self._run_id, self._whose = store, run.id, (Owner(run.tenant, run.user), run.agent)
        self._loop = asyncio.get_running_loop()

    def read(self, path: str) -> Any:
        return self._for_caller(self.look(lambda folder: folder.read(checked(path))))

    def write(self, path: str, text: str) -> Any:
        return self._for_caller(self.edit(lambda folder: save(folder, checked(path), text)))

    def append(self, path: str, text: str) -> Any:
        async def extend(folder: LockedFolder) -> None:
            await save(folder, checked(path), (await folder.read(checked(path)) or "") + text)

        return self._for_caller(self.edit(extend))

    def delete(self, path: str) -> Any:
        return self._for_caller(self.edit(lambda folder: folder.delete(checked(path))))

    def list(self, path: str = ROOT) -> Any:
        async def paths(folder: Folder) -> Any:
            return [*await folder.sizes(checked(path))]

        return self._for_caller(self.look(paths))

    async def look(self, reading: Callable[[Folder], Awaitable[T]]) -> T:
        return await persist(lambda: reading(Folder(self._store.db, *self._whose)))

    async def edit(self, change: Callable[[LockedFolder], Awaitable[T]]) -> T:
        """Make a change whole or not at all, and at most once."""
        try:
            return await persist(lambda: self._try(change))
        except RefusedError:
            raise ToolError("Nothing was saved: the owner's storage is full (max_stored_mb).") from None

    async def _try(self, change: Callable[[LockedFolder], Awaitable[T]]) -> T:
        (owner, agent), is_committing = self._whose, False
        try:
            async with self._store.db.transaction() as transaction, storage.locked(transaction, owner.tenant):
                if await self._is_erased(transaction):
                    raise ToolError("Nothing was saved: the run has been erased.")
                result = await change(LockedFolder(transaction, owner, agent))
                is_committing = True
        except OUTAGES:
            if is_committing:
                raise ToolError(_UNKNOWN) from None
            raise
        return result

    async def _is_erased(self, transaction: Transaction) -> bool:
        """An erasure takes the run from both stores and then the lock, so it finds an edit or is noticed by it."""
        ids = [self._run_id]
        return not await runs.statuses(transaction, ids) and bool(await live_runs.missing(self._store.live, ids))

    def _for_caller(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Do the work on the worker's loop. A plain function gets its result, and an async one something to await."""
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            loop = None
        if loop is self._loop:
            return work
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        return asyncio.wrap_future(future) if loop else future.result()


def checked(path: str) -> str:
    try:
        return memory_paths.normal(path)
    except memory_paths.BadPathError as error:
        raise ToolError(str(error)) from None


async def save(folder: LockedFolder, path: str, text: str) -> None:
    """Write a file, if it is within the bounds and nothing is in its way."""
    text, paths = jsontext.mend(text), await folder.sizes()
    if (size := len(text.encode())) > MAX_FILE_BYTES:
        raise ToolError(f"{path} would have {size:,} bytes, and a file may have {MAX_FILE_BYTES:,}. Split it.")
    if path not in paths:
        check_room(path, paths)
        if len(paths) >= MAX_FILES:
            raise ToolError(f"The memory has {MAX_FILES} files, which is the most. Delete or merge some.")
    await folder.write(path, text)


def check_room(path: str, files: Collection[str]) -> None:
    """Raise ToolError if the path is a directory, or leads through one of these files."""
    if path == ROOT or any(file.startswith(f"{path}/") for file in files):
        raise ToolError(f"The path {path} is a directory.")
    if in_the_way := [file for file in files if path.startswith(f"{file}/")]:
        raise ToolError(f"The path {in_the_way[0]} is a file, not a directory.")
