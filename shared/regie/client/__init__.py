"""An async client that follows a run across broken connections and gateways, and never starts it twice."""

from regie.client.client import Client, Input, RunOptions
from regie.client.decisions import Decision, approve, deny, supply
from regie.client.errors import ClientError, ProblemError, UnreachableError
from regie.client.run import Run
from regie.wire.events import (
    Citation,
    ConfirmRequired,
    Done,
    Error,
    Event,
    FileMade,
    Omitted,
    PendingCall,
    Progress,
    Queued,
    Reset,
    Result,
    RunStarted,
    Text,
    Thinking,
    ToolResult,
    ToolUse,
    Turn,
    Usage,
)
from regie.wire.states import Status
from regie.wire.views import FileView, MessageView, Page, RunView, ThreadSummary, ThreadView

__all__ = [
    "Citation",
    "Client",
    "ClientError",
    "ConfirmRequired",
    "Decision",
    "Done",
    "Error",
    "Event",
    "FileMade",
    "FileView",
    "Input",
    "MessageView",
    "Omitted",
    "Page",
    "PendingCall",
    "ProblemError",
    "Progress",
    "Queued",
    "Reset",
    "Result",
    "Run",
    "RunOptions",
    "RunStarted",
    "RunView",
    "Status",
    "Text",
    "Thinking",
    "ThreadSummary",
    "ThreadView",
    "ToolResult",
    "ToolUse",
    "Turn",
    "UnreachableError",
    "Usage",
    "approve",
    "deny",
    "supply",
]
