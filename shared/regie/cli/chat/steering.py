"""The messages that the user sends while an answer streams."""

import asyncio
from collections.abc import Awaitable, Callable

from regie.cli.chat.screen import Screen
from regie.client import ClientError, Run


class Steering:
    """Sends them in order, and keeps track of the runs that answer those which came too late."""

    def __init__(self, start: Callable[[str], Awaitable[Run]], screen: Screen) -> None:
        self._start, self._screen = start, screen
        self._sending: asyncio.Task[None] | None = None
        self._joined: dict[str, Run] = {}
        """The runs that took a message, and have not been shown to their end."""

    def send(self, message: str) -> None:
        self._screen.note(f"» {message}", "bold")
        self._sending = asyncio.create_task(self._send(message, after=self._sending))

    async def run_after(self, shown: Run) -> Run | None:
        """Once all is sent: the run to show next, if this one has ended and left a message unanswered."""
        if not self._sending:
            return None
        await asyncio.shield(self._sending)
        if shown.pending:
            return None
        if joined := self._joined.pop(shown.id, None):
            await joined.hang_up()
        following = shown.following() or next(iter(self._joined.values()), None)
        if not following:
            self._sending = None
        return following

    async def _send(self, message: str, after: asyncio.Task[None] | None) -> None:
        if after:
            await after
        try:
            run = await self._start(message)
        except ClientError as error:
            self._screen.note(f"That was not sent: {error}", "red")
        else:
            if self._joined.setdefault(run.id, run) is not run:
                await run.hang_up()
