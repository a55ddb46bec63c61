"""Finds content blocks in what a caller supplied as a client tool's result."""

from contextlib import suppress

from regie.wire import jsontext, media
from regie.wire.history import Block


def read(result: str) -> str | list[Block]:
    """The blocks, if the result is the JSON of a list of them or of one with a file; else the result as it is."""
    with suppress(ValueError, RecursionError):
        value = jsontext.loads(result) if result.startswith(("[", "{")) else None
        blocks = [value] if isinstance(value, dict) and "source" in value else value
        if isinstance(blocks, list) and blocks and all(map(_is_allowed, blocks)):
            return blocks
    return result


def _is_allowed(block: object) -> bool:
    """A caller may refer to its own files, and never to one that the model's provider keeps."""
    match block:
        case {"type": "text", "text": str()}:
            return True
        case {"type": "image" | "document", "source": {"type": kind}} if isinstance(block, dict):
            return kind in ("base64", "text", "url") or media.referenced_file(block) is not None
    return False
