"""Tool calls: running an author's functions and MCP tools, and shaping their results."""
