"""The tools of MCP servers, adapted to the rules of the model's API."""
