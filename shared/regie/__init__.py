"""Régie serves Claude agents. This package is what an agent's author imports."""

from regie.agent import Agent
from regie.hooks import Blocked, Hooks
from regie.mcp_server import McpServer
from regie.tools import Attachment, Context, Tool, ToolError, tool

__all__ = ["Agent", "Attachment", "Blocked", "Context", "Hooks", "McpServer", "Tool", "ToolError", "tool"]
