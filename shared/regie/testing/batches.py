"""The scripted model's Message Batches, in the shapes of the SDK's types."""

import asyncio
import json
import re
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from regie.testing.script import Gate, Refuse

Answer = Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]
"""Gives the result for a request's `params`."""

_MOST_REQUESTS = 100_000


@dataclass
class ScriptedBatch:
    requests: list[dict[str, Any]]
    id: str = field(default_factory=lambda: f"msgbatch_{secrets.token_hex(12)}")
    created: datetime = field(default_factory=lambda: datetime.now(UTC))
    ended: datetime | None = None
    cancelled: datetime | None = None
    is_deleted: bool = False
    results: dict[str, dict[str, Any]] = field(default_factory=dict)

    def view(self, base_url: str) -> dict[str, Any]:
        counts = Counter(result["type"] for result in self.results.values() if self.ended)
        times = {"created_at": self.created, "expires_at": self.created + timedelta(days=1), "ended_at": self.ended}
        times |= {"cancel_initiated_at": self.cancelled, "archived_at": None}
        return {
            "id": self.id,
            "type": "message_batch",
            "processing_status": "ended" if self.ended else "canceling" if self.cancelled else "in_progress",
            "request_counts": {"processing": len(self.requests) - counts.total()}
            | {kind: counts[kind] for kind in ("succeeded", "errored", "canceled", "expired")},
            "results_url": self.ended and f"{base_url}/v1/messages/batches/{self.id}/results",
            **{name: at and at.isoformat() for name, at in times.items()},
        }

    def lines(self) -> str:
        """Last first, since the API keeps no order."""
        return "".join(
            json.dumps({"custom_id": id, "result": self.results[id]}) + "\n" for id in reversed(self.results)
        )


class ScriptedBatches:
    def __init__(self) -> None:
        self.made: list[ScriptedBatch] = []
        self.processing: Gate | None = None
        """No request of a batch is answered until this is set."""
        self.confirming: Gate | None = None
        """A batch is made, but its maker hears nothing until this is set."""
        self.refusals: list[Refuse] = []
        """The answers to the next attempts to make one."""
        self._tasks: set[asyncio.Task[None]] = set()

    def get(self, id: str) -> ScriptedBatch | None:
        return next((batch for batch in self.made if batch.id == id and not batch.is_deleted), None)

    async def create(self, body: Any, answer: Answer) -> ScriptedBatch | Refuse:
        if problem := _problem(body):
            return Refuse(400, "invalid_request_error", problem)
        if self.refusals:
            return self.refusals.pop(0)
        self.made.append(batch := ScriptedBatch(body["requests"]))
        self._tasks.add(task := asyncio.create_task(self._process(batch, answer)))
        task.add_done_callback(self._tasks.remove)
        await _pass(self.confirming, lambda: False)
        return batch

    async def _process(self, batch: ScriptedBatch, answer: Answer) -> None:
        await _pass(self.processing, lambda: bool(batch.cancelled))
        for request in batch.requests:
            batch.results[request["custom_id"]] = (
                {"type": "canceled"} if batch.cancelled else await answer(request["params"])
            )
            await asyncio.sleep(0)
        batch.ended = datetime.now(UTC)


async def _pass(gate: Gate | None, gives_up: Callable[[], bool]) -> None:
    while gate and not gate.is_set() and not gives_up():
        gate.reached.set()
        await asyncio.sleep(0.005)


def _problem(body: Any) -> str | None:
    requests = body.get("requests") if isinstance(body, dict) else None
    if not isinstance(requests, list) or not 0 < len(requests) <= _MOST_REQUESTS:
        return f"requests: must have from 1 to {_MOST_REQUESTS} items"
    if not all(isinstance(one, dict) and one.keys() == {"custom_id", "params"} for one in requests):
        return "requests: each has custom_id and params"
    ids = [str(one["custom_id"]) for one in requests]
    if len(set(ids)) < len(ids) or not all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", id) for id in ids):
        return "requests: each custom_id must be unique, and match ^[a-zA-Z0-9_-]{1,64}$"
    return "requests: a batch cannot stream" if any(one["params"].get("stream") for one in requests) else None
