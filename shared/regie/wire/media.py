"""The kinds of file that the model takes, and how a content block refers to a stored one."""

import re
from typing import Literal

from regie.wire.history import Block

IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
PDF = "application/pdf"
FILE_ID = re.compile(r"file_[0-9a-f]{24}")

_TEXTUAL = ("text/", "application/json", "application/xml")


def essence(media_type: str | None) -> str:
    """A media type in lower case, without its parameters."""
    return (media_type or "").partition(";")[0].strip().lower()


def is_text(media_type: str) -> bool:
    return media_type.startswith(_TEXTUAL)


def block_type(media_type: str) -> Literal["image", "document"] | None:
    """The type of block that can hold such a file, if any can."""
    return "image" if media_type in IMAGE_TYPES else "document" if media_type == PDF or is_text(media_type) else None


def reference(block: Block, file_id: str) -> Block:
    return block | {"source": {"type": "file", "file_id": file_id}}


def referenced_file(block: Block) -> str | None:
    """The stored file that a block refers to. A tool may also name one that the model's provider keeps."""
    match block.get("source"):
        case {"type": "file", "file_id": str(file_id)} if FILE_ID.fullmatch(file_id):
            return file_id
    return None
