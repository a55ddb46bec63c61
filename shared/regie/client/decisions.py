"""The answers to a run's pending calls. Only an API key may give `input` and `by`."""

from collections.abc import Mapping
from typing import Any

from regie.wire.events import PendingCall

Decision = Mapping[str, Any]


def approve(
    call: PendingCall, *, input: Mapping[str, Any] | None = None, by: str | None = None, reason: str | None = None
) -> Decision:
    """`input` takes the place of all the call's arguments."""
    return {"id": call.id, "approve": True} | _given(input=input, by=by, reason=reason)


def deny(call: PendingCall, reason: str | None = None, *, by: str | None = None) -> Decision:
    return {"id": call.id, "approve": False, "reason": reason} | _given(by=by)


def supply(call: PendingCall, result: object, *, by: str | None = None) -> Decision:
    """The result of a client tool."""
    return {"id": call.id, "result": result} | _given(by=by)


def _given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
