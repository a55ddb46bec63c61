"""Sends the progress that tools report, within limits by which no tool can fill Redis."""

import asyncio
from typing import Any

from regie.wire import jsontext
from regie.wire.events import Progress
from regie.wire.history import ToolCall
from regie_worker.loop.attempt import Attempt
from regie_worker.tools.values import to_plain

_ONE_BYTES, _ALL_BYTES, _FRAME_BYTES = 256 * 1024, 8 * 1024 * 1024, 100


class ProgressSender:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._left, self._loop = attempt, _ALL_BYTES, asyncio.get_running_loop()

    async def send(self, call: ToolCall, message: str, data: dict[str, Any]) -> None:
        if asyncio.get_running_loop() is not self._loop:  # A plain tool has called it with asyncio.run().
            return await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(self.send(call, message, data), self._loop)
            )
        await self._attempt.journal.keep_up()
        if call.returned or self._left <= 0:
            return None
        progress = Progress(call.id, call.name, jsontext.mend(str(message)), to_plain(data) or None)
        if (size := len(progress.encode())) > _ONE_BYTES:
            progress, size = Progress(call.id, call.name, "[This progress is too large to send.]"), 0
        self._left -= size + _FRAME_BYTES
        if self._left <= 0:
            progress = Progress(call.id, call.name, "[The rest of this run's progress is not sent.]")
        self._attempt.journal.emit(progress)
        return self._attempt.relay(progress.message or "", progress.data)
