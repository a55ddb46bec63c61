"""`Context`: what Régie tells a tool about its call."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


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
    state: Any = None
    """What the agent's `lifespan` yielded."""
    idempotency_key: str = ""
    """The same on every attempt at one call."""
    on_progress: Callable[[str, dict[str, Any]], Awaitable[None]] | None = field(default=None, repr=False)

    async def progress(self, message: str = "", /, **data: Any) -> None:
        """Send the caller a `progress` event."""
        if self.on_progress:
            await self.on_progress(message, data)
