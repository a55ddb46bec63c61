"""Tells a run's viewers what they may see of a model call, as it streams."""

import time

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
from regie_worker.model.message import DeltaKind

_PROGRESS_EVERY = 0.25
_DRAFT_EVERY = 200
"""Deltas."""


class TurnEvents:
    def __init__(self, attempt: Attempt) -> None:
        self._journal = attempt.journal
        self._agent: Agent = attempt.agent
        self._text: list[str] = []
        self._drafted = self._deltas = 0
        self._begun: set[DeltaKind] = set()
        self._characters, self._next_progress = 0, 0.0
        answers = [entry for entry in attempt.history.own_entries if isinstance(entry, Answer)]
        earlier = [block for answer in answers for block in answer.content]
        self._said = next((b["text"] for b in reversed(earlier) if b["type"] == "text" and b["text"]), "")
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
            self._journal.delta(Text, piece)
        elif kind == "text":
            self._count(piece)
        elif kind == "thinking" and self._agent.show_thinking:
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
                self._journal.emit(Citation(block["text"], public_citation(citation)))

    def _resume(self, piece: str) -> str:
        """Set text that follows a tool apart from what was said before it, unless the model has left a gap itself."""
        self._is_resuming, said = False, self.text or self._said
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
