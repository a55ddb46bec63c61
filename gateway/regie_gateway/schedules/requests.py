"""What a caller posts to make a schedule."""

import time
from typing import Annotated, Literal, Self

import msgspec
from pydantic import AfterValidator, Field, model_validator

from regie.settings import AnyCase
from regie_gateway.http.requests import Attributes, Body, Input, Name, RunRequest, TrimmedName
from regie_gateway.runs import attachments
from regie_gateway.schedules.cron import next_tick, zone_named


def _is_ever_due(cron: str) -> str:
    next_tick(cron, "UTC", time.time_ns() // 1000)
    return cron


class ScheduleRequest(Body):
    agent: TrimmedName | None = None
    input: Input
    cron: Annotated[TrimmedName, AfterValidator(_is_ever_due)]
    timezone: Annotated[TrimmedName, AfterValidator(zone_named)] | None = Field(default=None, description="Or UTC.")
    thread_id: Name | None = None
    if_busy: Annotated[Literal["enqueue", "reject", "interrupt"], AnyCase] = "enqueue"
    metadata: Attributes | None = None
    claims: Attributes | None = None
    max_cost_usd: float | None = Field(default=None, gt=0, le=1e6)

    @model_validator(mode="after")
    def _makes_no_file(self) -> Self:
        """A tick is admitted inside a transaction, and on SQLite the storing of a file would wait for that."""
        blocks = self.run_request(self.agent).blocks
        has_data = any("data" in block.get("source", ()) for block in blocks)
        if has_data or len(msgspec.json.encode(blocks)) > attachments.INLINE_BYTES:
            raise ValueError(
                f"a schedule's input may be {attachments.INLINE_BYTES:,} bytes at most, with no inline file."
                " Upload more as a file, and refer to it"
            )
        return self

    def run_request(self, agent: str | None) -> RunRequest:
        return RunRequest.model_validate(self.model_dump(exclude={"cron", "timezone"}) | {"agent": agent})
