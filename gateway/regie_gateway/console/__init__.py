"""The operator's console: its routes and static files."""
