"""`Context`: what Régie tells a tool about its call."""

import base64
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from regie.tools.memory import Memory
from regie.wire.frontend import PostedContext


@dataclass(frozen=True, kw_only=True)
class Attachment:
    """An image or a document of a message. One that was given by its `url` has no content here."""

    name: str = ""
    media_type: str = ""
    id: str | None = None
    url: str | None = None
    source: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """As the model is sent it."""

    @property
    def content(self) -> bytes:
        data: str = self.source.get("data", "")
        return base64.b64decode(data) if self.source.get("type") == "base64" else data.encode()

    @property
    def size(self) -> int:
        return len(self.content)


@dataclass(frozen=True, kw_only=True)
class Context:
    """Who a tool is working for. A parameter of this type is filled in, and hidden from the model."""

    tenant: str = ""
    user: str | None = None
    run_id: str = ""
    thread_id: str | None = None
    claims: Mapping[str, Any] = field(default_factory=dict)
    """Set by the backend or the identity provider: trusted."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Set by the caller: untrusted."""
    files: Sequence[Attachment] = ()
    """The attachments of the run's messages."""
    frontend_context: Sequence[PostedContext] = ()
    frontend_state: Any = None
    """What an AG-UI client posted, for an agent with `frontend`: untrusted."""
    source: Literal["message", "frontend", "document", "denial", "result"] = "message"
    """In `on_input`: where the text is from."""
    tool: str | None = None
    """The tool that is being called, if any is."""
    state: Any = None
    """What the agent's `lifespan` yielded."""
    memory: Memory = field(default=Memory(), repr=False)
    """What the agent remembers of this owner, if it has `memory=True`."""
    idempotency_key: str = ""
    """The same on every attempt at one call."""
    on_progress: Callable[[str, dict[str, Any]], Awaitable[None]] | None = field(default=None, repr=False)

    async def progress(self, message: str = "", /, **data: Any) -> None:
        """Send the caller a `progress` event."""
        if self.on_progress:
            await self.on_progress(message, data)
