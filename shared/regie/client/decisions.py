"""The answers to a run's pending calls."""

from collections.abc import Mapping
from typing import Any

from regie.wire.events import PendingCall

Decision = Mapping[str, Any]


def approve(call: PendingCall) -> Decision:
    return {"id": call.id, "approve": True}


def deny(call: PendingCall, reason: str | None = None) -> Decision:
    return {"id": call.id, "approve": False, "reason": reason}


def supply(call: PendingCall, result: object) -> Decision:
    """The result of a client tool."""
    return {"id": call.id, "result": result}
