"""The life of a run. The Lua scripts are given this table and refuse any other move.

queued ──▶ running ──▶ completed | failed | cancelled
  ▲         │  │
  ├─────────┘  ▼       running → queued: a handover or a takeover
  └──────── waiting    waiting → queued: the pending calls were answered

A run that waits for its sub-agents stays running, and so goes back to that once their pending calls are answered.
"""

from enum import StrEnum


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in TRANSITIONS


TRANSITIONS = {
    Status.QUEUED: (Status.RUNNING, Status.FAILED, Status.CANCELLED),
    Status.RUNNING: (Status.QUEUED, Status.WAITING, Status.COMPLETED, Status.FAILED, Status.CANCELLED),
    Status.WAITING: (Status.QUEUED, Status.FAILED, Status.CANCELLED),
}
