"""A real MCP server: over stdio, or over streamable HTTP on the port given."""

import os
import sys

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

PIXEL = bytes.fromhex("47494638396101000100800000000000ffffff2c00000000010001000002024401003b")

server = MCPServer("tests", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="files.remove")
def remove(path: str) -> str:
    """Remove nothing, really."""
    raise ToolError(f"{path} is protected")


@server.tool()
def picture() -> Image:
    """A picture."""
    return Image(data=PIXEL, format="gif")


@server.tool()
def die() -> str:
    """End the server."""
    os._exit(1)


if len(sys.argv) > 1:
    server.run("streamable-http", port=int(sys.argv[1]))
else:
    server.run()
