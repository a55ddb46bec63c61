"""The client's methods for batches."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

import msgspec

from regie.client.routes import PAGE_SIZE, Routes, each, once
from regie.client.transport import batch_path, view, with_query
from regie.wire.views import BatchView, Page, ResultView

Item = Mapping[str, Any]
"""`input`, and optionally `id` and `metadata`."""

_RESULTS = msgspec.json.Decoder(ResultView)
_POLL_SECONDS = 0.5


class BatchRoutes(Routes):
    async def create_batch(
        self,
        items: Sequence[Item],
        *,
        agent: str | None = None,
        economy: bool = False,
        draft: bool = False,
        idempotency_key: str | None = None,
    ) -> BatchView:
        """Run each item in the background. A `draft` waits for `start_batch`."""
        body = {"agent": agent, "items": items, "economy": economy, "draft": draft}
        return view(await self._transport.send("POST", "/v1/batches", body, once(idempotency_key)), BatchView)

    async def add_batch_items(self, batch_id: str, items: Sequence[Item]) -> BatchView:
        """Each item needs an `id`. Those that the batch has already are passed over."""
        return await self._post_to_batch(batch_id, "items", {"items": items})

    async def start_batch(self, batch_id: str) -> BatchView:
        return await self._post_to_batch(batch_id, "start")

    async def retry_batch(self, batch_id: str) -> BatchView:
        """Run the failed items again."""
        return await self._post_to_batch(batch_id, "retry")

    async def cancel_batch(self, batch_id: str) -> BatchView:
        return await self._post_to_batch(batch_id, "cancel")

    async def get_batch(self, batch_id: str) -> BatchView:
        return view(await self._transport.send("GET", batch_path(batch_id)), BatchView)

    async def delete_batch(self, batch_id: str) -> None:
        await self._transport.send("DELETE", batch_path(batch_id))

    async def list_batches(self, *, limit: int = 20, cursor: str | None = None) -> Page[BatchView]:
        path = with_query("/v1/batches", limit=limit, cursor=cursor)
        return view(await self._transport.send("GET", path), Page[BatchView])

    def iter_batches(self) -> AsyncIterator[BatchView]:
        return each(lambda cursor: self.list_batches(limit=PAGE_SIZE, cursor=cursor))

    async def iter_batch_results(
        self, batch_id: str, *, cursor: str | None = None, wait: bool = False
    ) -> AsyncIterator[ResultView]:
        """The results so far, in the order of their ends. With `wait`, it goes on until the batch has ended."""
        while True:
            is_last = not wait or (await self.get_batch(batch_id)).status == "ended"
            while results := await self._results_after(batch_id, cursor):
                cursor = results[-1].cursor
                for result in results:
                    yield result
            if is_last:
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _results_after(self, batch_id: str, cursor: str | None) -> list[ResultView]:
        path = with_query(f"{batch_path(batch_id)}/results", limit=PAGE_SIZE, cursor=cursor)
        return _RESULTS.decode_lines((await self._transport.send("GET", path)).content)

    async def _post_to_batch(self, batch_id: str, action: str, body: object = None) -> BatchView:
        return view(await self._transport.send("POST", f"{batch_path(batch_id)}/{action}", body), BatchView)
