"""Puts what is more than one text through `on_input` or `on_output`: JSON, and content blocks."""

from typing import Any, Literal

from regie import Context
from regie.wire import jsontext
from regie.wire.history import Block
from regie_worker.loop.hooks import AgentHooks

_PROSE = ("text", "title", "context")
"""The fields of a block that are text. Its source is a file."""


class Screen:
    """Gives the hooks each distinct text on its own, so that no escape hides a match and no replacement breaks JSON.

    Its methods raise what the hooks raise.
    """

    def __init__(self, hooks: AgentHooks, name: Literal["on_input", "on_output"], context: Context) -> None:
        self._hooks, self._name, self._context = hooks, name, context
        self._passed: dict[str, str] = {}

    async def value(self, value: Any) -> Any:
        """Decoded JSON, with its strings and numbers screened. So are an input's keys; an output's are its schema's."""
        if isinstance(value, dict):
            is_input = self._name == "on_input"
            return {await self.value(key) if is_input else key: await self.value(one) for key, one in value.items()}
        if isinstance(value, list):
            return [await self.value(one) for one in value]
        if value is None or isinstance(value, bool) or not (text := str(value)):
            return value
        if text not in self._passed:
            self._passed[text] = await self._hooks.screen(self._name, text, self._context)
        return value if self._passed[text] == text else self._passed[text]

    async def text(self, text: str) -> str:
        """A text that may be JSON, and is then screened as its value."""
        if not self._hooks.has(self._name):
            return text
        try:
            decoded = jsontext.loads(text) if text.lstrip().startswith(("{", "[", '"')) else None
        except (ValueError, RecursionError):
            decoded = None
        return str(await self.value(text)) if decoded is None else jsontext.dumps(await self.value(decoded))

    async def block(self, block: Block) -> Block:
        """The block with its prose screened. A title or a context of which nothing is left is dropped."""
        screened = block | {name: await self.value(block[name]) for name in _PROSE if name in block}
        return {name: one for name, one in screened.items() if one or name not in ("title", "context")}
