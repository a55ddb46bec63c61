"""`McpServer`: an MCP server, as an agent's author declares it."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from regie.tools import Context

Headers = Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class McpServer:
    """An MCP server whose tools an agent may call: a `command` to start, or a streamable HTTP `url`.

    Each call asks for confirmation, unless the tool is listed in `safe`.
    """

    command: Sequence[str] = ()
    url: str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers: Headers | Callable[[Context], Headers | Awaitable[Headers]] = field(default_factory=dict, repr=False)
    """A function gets each call's Context, and one with no tenant and no user when the tools are listed."""
    tools: Collection[str] | None = None
    """The tools to take, by the server's names for them. By default, all."""
    safe: Collection[str] = ()
    prefix: str = ""
    """Put before each tool's name, to tell apart servers whose tools share names."""
    approver: Literal["user", "backend"] = "user"
    timeout: float = 60
    show_result: bool = False

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("An McpServer takes either a command or a url.")
        if any(isinstance(names, str) for names in (self.command, self.tools, self.safe)):
            raise ValueError("An McpServer's command, tools and safe are lists of strings.")
        if self.url and not self.url.lower().startswith(("http://", "https://")):
            raise ValueError("An McpServer's url starts with http:// or https://.")
        if self.command and callable(self.headers):
            raise ValueError("An McpServer with a command is sent no headers, so it cannot tell users apart.")
        if self.approver not in ("user", "backend"):
            raise ValueError(f"An McpServer's approver is 'user' or 'backend', not {self.approver!r}.")
        if self.timeout <= 0:
            raise ValueError("An McpServer's timeout must be above 0.")
