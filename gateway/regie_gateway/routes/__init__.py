"""The HTTP routes, one subject to a module."""
