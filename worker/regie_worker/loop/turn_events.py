"""Tells a run's viewers what they may see of a model call, as it streams."""

import time
from typing import Literal

from regie import Agent
from regie.live.steps import Draft, FirstToken
from regie.wire.events import Citation, Progress, Text, Thinking, ToolResult, ToolUse
from regie.wire.history import (
    SERVER_CALLS,
    Answer,
    Block,
    public_citation,
    server_call_failed,
)
from regie_worker.loop.attempt import Attempt
from regie_worker.loop.screening import Screen
from regie_worker.model.message import DeltaKind

_PROGRESS_EVERY = 0.25
_DRAFT_EVERY = 200
"""Deltas."""


class TurnEvents:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._journal = attempt, attempt.journal
        self._is_held = attempt.hooks.has("on_output")
        self._held_thinking: list[str] = []
        self._held_citations: list[Citation] = []
        self.said: dict[Literal["text", "thinking"], str] = {}
        """What was sent in the place of the model's prose, where `on_output` changed it or its citations."""
        self._agent: Agent = attempt.agent
        self._text: list[str] = []
        self._drafted = self._deltas = 0
        self._begun: set[DeltaKind] = set()
        self._characters, self._next_progress = 0, 0.0
        answers = [entry for entry in attempt.history.own_entries if isinstance(entry, Answer)]
        earlier = [block for answer in answers for block in answer.content]
        self._said_before = next(filter(None, map(_last_text, reversed(answers))), "")
        self._is_resuming, self._text_blocks = True, 0
        self.breaks: list[int] = []
        """The text blocks that were sent with a blank line before them."""
        self._server_calls = {block["id"]: block["name"] for block in earlier if block["type"] in SERVER_CALLS}

    @property
    def text(self) -> str:
        """All the text that was sent."""
        return "".join(self._text)

    def on_delta(self, kind: DeltaKind, piece: str) -> None:
        if kind == "text" and not self._agent.output:
            if self._is_resuming:
                piece = self._resume(piece)
            self._text.append(piece)
            if self._is_held:
                return
            self._journal.delta(Text, piece)
        elif kind == "text":
            self._count(piece)
        elif kind == "thinking" and self._agent.show_thinking:
            if self._is_held:
                self._held_thinking.append(piece)
                return
            self._journal.delta(Thinking, piece)
        else:
            return
        if kind not in self._begun:
            self._begun.add(kind)
            self._journal.step(FirstToken())  # Being urgent, it takes the delta along at once.
        self._deltas += 1
        if not self._deltas % _DRAFT_EVERY:
            self._journal.step(Draft("".join(self._text[self._drafted :])), urgent=False)
            self._drafted = len(self._text)

    def on_block(self, block: Block) -> None:
        self._text_blocks += block["type"] == "text"
        self._is_resuming |= block["type"] in SERVER_CALLS
        if block["type"] in SERVER_CALLS:
            self._server_calls[block["id"]] = block["name"]
            self._journal.emit(ToolUse(block["id"], block["name"], block.get("input", {}), server=True))
        elif name := self._server_calls.get(block.get("tool_use_id", "")):
            self._journal.emit(ToolResult(block["tool_use_id"], name, server_call_failed(block)))
        elif block["type"] == "text" and not self._agent.output:
            for citation in block.get("citations") or ():
                send = self._held_citations.append if self._is_held else self._journal.emit
                send(Citation(block["text"], public_citation(citation)))

    async def release(self) -> None:
        """Send what was held for `on_output`, as that leaves it. If it raises, nothing is sent."""
        if not self._is_held:
            return
        thinking = await self._screen("thinking", "".join(self._held_thinking))
        self._text = [await self._screen("text", self.text)]
        if "text" not in self.said and not await self._citations_pass():
            self.said["text"] = self.text  # The thread shows this in the place of the blocks that have citations.
        for event in (Thinking(thinking), Text(self.text)):
            if event.text:
                self._journal.emit(event)
                self._journal.step(FirstToken())
        for citation in () if "text" in self.said else self._held_citations:
            self._journal.emit(citation)

    async def _screen(self, kind: Literal["text", "thinking"], prose: str) -> str:
        gap = "\n\n" if kind == "text" and self.breaks and prose.startswith("\n\n") else ""
        if not (prose := prose.removeprefix(gap)).strip():
            return gap + prose
        if (screened := await self._attempt.hooks.screen("on_output", prose, self._attempt.context)) == prose:
            return gap + prose
        self.said[kind] = screened and gap + screened
        return self.said[kind]

    async def _citations_pass(self) -> bool:
        """Whether `on_output` leaves all that the held citations quote and name as it is."""
        fields = (field for held in self._held_citations for field in held.citation.items())
        texts = [text for name, text in fields if name != "type" and isinstance(text, str)]
        return bool(await Screen(self._attempt.hooks, "on_output", self._attempt.context).value(texts) == texts)

    def _resume(self, piece: str) -> str:
        """Set text that follows a tool apart from what was said before it, unless the model has left a gap itself."""
        self._is_resuming, said = False, self.text or self._said_before
        if not said or said.endswith((" ", "\n\n")) or piece.startswith("\n\n"):
            return piece
        self.breaks.append(self._text_blocks)
        return "\n\n" + piece

    def _count(self, piece: str) -> None:
        """Structured output is shown only once it is valid. Until then, viewers learn that it grows."""
        self._characters += len(piece)
        if (now := time.monotonic()) >= self._next_progress:
            self._next_progress = now + _PROGRESS_EVERY
            self._journal.emit(Progress(characters=self._characters))


def _last_text(answer: Answer) -> str:
    texts = (block["text"] for block in reversed(answer.content) if block["type"] == "text" and block["text"])
    return answer.said.get("text", next(texts, ""))
