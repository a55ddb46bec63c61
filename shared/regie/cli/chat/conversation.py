"""The chat's loop: a message, its answer, and the questions in between."""

import asyncio
import json
import secrets
import sys
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from regie.cli.chat.keyboard import Typing, read_answer, read_line, unechoed
from regie.cli.chat.screen import Screen
from regie.cli.chat.steering import Steering
from regie.cli.terminal import printable
from regie.client import Client, ClientError, Decision, PendingCall, ProblemError, Run, approve, deny, supply
from regie.errors import SetupError

_KEYS = "Typing steers an answer, Ctrl-C stops it, Ctrl-D leaves."
_RECALLED = 6
_FIRST_CONTACT = 1
"""Seconds of patience, so that a wrong address is told at once."""


def converse(client: Client, agent: str | None, thread: str | None) -> bool:
    """Until the input ends. False if it was piped in and any answer failed."""
    with asyncio.Runner() as runner:
        try:
            conversation = Conversation(client, runner, agent, thread or f"chat-{secrets.token_hex(4)}")
            conversation.go()
            return sys.stdin.isatty() or not conversation.has_failed
        finally:
            runner.run(client.aclose())


class Conversation:
    """Prompts block outside the event loop. Inside it, the runner turns Ctrl-C into a cancellation."""

    def __init__(self, client: Client, runner: asyncio.Runner, agent: str | None, thread: str) -> None:
        self._client, self._runner, self._agent, self._thread = client, runner, agent, thread
        self._screen = Screen()
        self._steering = Steering(partial(self._start, if_busy="steer"), self._screen)
        self._typing = Typing(self._steering.send)
        self._run: Run | None = None
        self.has_failed = False

    def go(self) -> None:
        self._runner.run(self._open())
        with suppress(EOFError):
            if self._run:
                self._exchange(None)
            while True:
                try:
                    if message := read_line("\n> ", self._typing.take()):
                        self._exchange(message)
                except KeyboardInterrupt:
                    self._screen.note("\nCtrl-D leaves the chat.")
        self._screen.note(f"\nContinue with --thread {self._thread}")

    async def _open(self) -> None:
        usual, self._client.patience = self._client.patience, _FIRST_CONTACT
        try:
            thread = await self._client.get_thread(self._thread)
        except ClientError as error:
            if not (isinstance(error, ProblemError) and error.code == "thread_not_found"):
                raise SetupError(printable(error)) from None
            thread = None
        self._client.patience = usual
        self._screen.note(f"{self._client.url}, thread {self._thread}. {_KEYS}")
        if thread:
            self._agent = self._agent or thread.agent
            self._run = self._client.follow(thread.active_run.id) if thread.active_run else None
            for message in thread.messages[-_RECALLED:]:
                if message.role == "user" or not self._run or message.run_id != self._run.id:
                    self._screen.recall(message)

    def _exchange(self, message: str | None) -> None:
        """With no message, take up the thread's active run."""
        try:
            try:
                self._stream(self._begin(message))
                while self._run and self._run.pending:
                    self._stream(self._run.confirm(*[self._decide(call) for call in self._run.pending]))
            except KeyboardInterrupt:  # At a question.
                self._screen.note("")
                self._stream(self._stop())
            self.has_failed |= bool(self._run and self._run.error)
        except ClientError as error:
            self.has_failed = True
            self._screen.note(str(error), "red")

    def _stream(self, first: Coroutine[Any, Any, object]) -> None:
        with unechoed(), self._screen.drafting(lambda: self._typing.line):
            try:
                self._runner.run(self._show(first))
            except KeyboardInterrupt:
                self._runner.run(self._show(self._stop()))

    async def _show(self, first: Coroutine[Any, Any, object]) -> None:
        await first
        while self._run:
            with self._typing.listening():
                async for event in self._run:
                    self._screen.show(event)
            if not (following := await self._steering.run_after(self._run)):
                return
            self._run = following

    async def _begin(self, message: str | None) -> None:
        if message:
            self._run = None
            self._run = await self._start(message, "enqueue")

    async def _start(self, message: str, if_busy: Literal["enqueue", "steer"]) -> Run:
        return await self._client.start(message, agent=self._agent, thread_id=self._thread, if_busy=if_busy)

    async def _stop(self) -> None:
        """A run whose id has not yet arrived has no viewer now, and stops at the end of its grace."""
        if self._run:
            await self._run.cancel()

    def _decide(self, call: PendingCall) -> Decision:
        """All of the arguments are shown, however long: they are what is approved."""
        self._screen.note(f"{call.name} needs your {call.needs}:", "bold yellow")
        self._screen.note(json.dumps(call.input, indent=2, ensure_ascii=False), "none")
        if call.needs == "result":
            result = read_answer("Its result (nothing declines it): ")
            return supply(call, result) if result else deny(call)
        answer = read_answer("Approve? [y]es, [N]o, or why not: ")
        if answer.lower().rstrip(".!") in ("y", "yes"):
            return approve(call)
        return deny(call, None if answer.lower() in ("", "n", "no") else answer)
