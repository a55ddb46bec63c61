"""`McpServer`: where an agent's author says that more tools are."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class McpServer:
    """An MCP server whose tools an agent may call: a `command` to start, or a streamable HTTP `url`.

    Each call asks for confirmation, unless the tool is listed in `safe`.
    """

    command: Sequence[str] = ()
    url: str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    safe: Collection[str] = ()
    prefix: str = ""
    """Put before each tool's name, to tell apart servers whose tools share names."""
    approver: Literal["user", "backend"] = "user"
    timeout: float = 60
    show_result: bool = False

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("An McpServer takes either a command or a url.")
        if isinstance(self.command, str) or isinstance(self.safe, str):
            raise ValueError("An McpServer's command and safe are lists of strings.")
