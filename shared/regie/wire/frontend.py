"""What a page posts beside a message: its own tools, what it shows, and its state. All of it is untrusted."""

from typing import Any

from msgspec import Struct


class PostedTool(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]


class PostedContext(Struct, frozen=True):
    description: str
    value: str


class Frontend(Struct, frozen=True, omit_defaults=True):
    tools: list[PostedTool] = []
    context: list[PostedContext] = []
    state: Any = None
    stored: str | None = None
    """The file that has all this, if it is too large to be in the history."""
