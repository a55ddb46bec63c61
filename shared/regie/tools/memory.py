"""`Memory`: what an agent remembers of one owner, as tools and hooks reach it."""

from typing import Any

_NONE = "This agent has no memory. Give it memory=True."


class Memory:
    """The text files under /memories. Await each method in an async function, and just call it in a plain one.

    A bad path, or a write that passes a limit, raises `ToolError`. This class stands for the memory of an agent that
    has none; a worker gives its own to one that has.
    """

    def read(self, path: str) -> Any:
        """A file's text, or None."""
        raise RuntimeError(_NONE)

    def write(self, path: str, text: str) -> Any:
        """Create a file, or replace its text."""
        raise RuntimeError(_NONE)

    def append(self, path: str, text: str) -> Any:
        """Add to the end of a file, or create it. Runs that do so at once lose nothing."""
        raise RuntimeError(_NONE)

    def delete(self, path: str) -> Any:
        """Delete a file, or a directory with its files. Returns whether there were any."""
        raise RuntimeError(_NONE)

    def list(self, path: str = "/memories") -> Any:
        """The paths of the files in a directory, at any depth, in order."""
        raise RuntimeError(_NONE)
