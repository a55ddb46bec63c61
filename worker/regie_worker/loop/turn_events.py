"""Tells a run's viewers what they may see of a model call, as it streams."""

import time

from regie import Agent
from regie.live.steps import FirstToken
from regie.wire.events import Citation, Progress, Text, Thinking, ToolResult, ToolUse
from regie.wire.history import SERVER_CALLS, Answer, Block, public_citation, server_call_failed
from regie_worker.loop.attempt import Attempt
from regie_worker.model.message import DeltaKind

_PROGRESS_EVERY = 0.25


class TurnEvents:
    def __init__(self, attempt: Attempt) -> None:
        self._journal = attempt.journal
        self._agent: Agent = attempt.agent
        self._text: list[str] = []
        self._begun: set[DeltaKind] = set()
        self._characters, self._next_progress = 0, 0.0
        earlier = (
            block for entry in attempt.history.own_entries if isinstance(entry, Answer) for block in entry.content
        )
        self._server_calls = {block["id"]: block["name"] for block in earlier if block["type"] in SERVER_CALLS}

    @property
    def text(self) -> str:
        """All the text that was sent."""
        return "".join(self._text)

    def on_delta(self, kind: DeltaKind, piece: str) -> None:
        if kind == "text" and not self._agent.output:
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

    def on_block(self, block: Block) -> None:
        if block["type"] in SERVER_CALLS:
            self._server_calls[block["id"]] = block["name"]
            self._journal.emit(ToolUse(block["id"], block["name"], block.get("input", {}), server=True))
        elif name := self._server_calls.get(block.get("tool_use_id", "")):
            self._journal.emit(ToolResult(block["tool_use_id"], name, server_call_failed(block)))
        elif block["type"] == "text" and not self._agent.output:
            for citation in block.get("citations") or ():
                self._journal.emit(Citation(block["text"], public_citation(citation)))

    def _count(self, piece: str) -> None:
        """Structured output is shown only once it is valid. Until then, viewers learn that it grows."""
        self._characters += len(piece)
        if (now := time.monotonic()) >= self._next_progress:
            self._next_progress = now + _PROGRESS_EVERY
            self._journal.emit(Progress(characters=self._characters))
