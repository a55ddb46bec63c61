"""The client's methods for files."""

from collections.abc import AsyncIterator

from regie.client.routes import PAGE_SIZE, Routes, each
from regie.client.transport import file_path, view, with_query
from regie.wire.views import (
    FileView,
    Page,
)


class FileRoutes(Routes):
    async def upload_file(self, name: str, content: bytes, media_type: str | None = None) -> FileView:
        """Store a file. Without a `media_type`, its name decides that."""
        return view(await self._transport.send("POST", "/v1/files", file=(name, content, media_type)), FileView)

    async def list_files(self, *, limit: int = 20, cursor: str | None = None) -> Page[FileView]:
        path = with_query("/v1/files", limit=limit, cursor=cursor)
        return view(await self._transport.send("GET", path), Page[FileView])

    def iter_files(self) -> AsyncIterator[FileView]:
        return each(lambda cursor: self.list_files(limit=PAGE_SIZE, cursor=cursor))

    async def get_file(self, file_id: str) -> FileView:
        return view(await self._transport.send("GET", file_path(file_id)), FileView)

    async def read_file(self, file_id: str) -> bytes:
        return (await self._transport.send("GET", f"{file_path(file_id)}/content")).content

    async def delete_file(self, file_id: str) -> None:
        await self._transport.send("DELETE", file_path(file_id))
