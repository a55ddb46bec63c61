"""`@tool`: a typed Python function that the model may call."""

from regie.tools.context import Attachment, Context
from regie.tools.declaration import tool
from regie.tools.definition import NAME, Tool, ToolError

__all__ = ["NAME", "Attachment", "Context", "Tool", "ToolError", "tool"]
