"""Régie serves Claude agents. This package is what an agent's author imports."""

from regie.agent import Agent
from regie.mcp_server import McpServer
from regie.tools import Context, Tool, ToolError, tool

__all__ = ["Agent", "Context", "McpServer", "Tool", "ToolError", "tool"]
