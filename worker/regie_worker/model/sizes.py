"""How large content is, in bytes and in tokens. The tokens are high guesses."""

from collections.abc import Iterator

import msgspec

from regie.wire.history import Block

MAX_REQUEST_BYTES = 32_000_000
BYTES_PER_TOKEN = 2.5
_PDF_BYTES_PER_TOKEN, _IMAGE_TOKENS, _LINKED_DOCUMENT_TOKENS = 20, 5000, 100_000


def size(block: Block) -> int:
    """A block's bytes in a request."""
    match block.get("source"):
        case {"type": "base64", "data": str(data)}:
            return len(data)
    return len(msgspec.json.encode(block))


def tokens(blocks: list[Block], total_bytes: int) -> int:
    """The tokens of something that takes so many bytes, and has these of the user's blocks in it."""
    media = list(_media(blocks))
    text_bytes = total_bytes - sum(len(block["source"].get("data", "")) for block in media)
    return round(text_bytes / BYTES_PER_TOKEN) + sum(map(media_tokens, media))


def media_tokens(block: Block) -> int:
    """The likely tokens of an image or a PDF, by nothing but its size."""
    if block["type"] == "image":
        return _IMAGE_TOKENS
    data = block["source"].get("data")
    return _IMAGE_TOKENS + len(data) // _PDF_BYTES_PER_TOKEN if data else _LINKED_DOCUMENT_TOKENS


def documents(blocks: list[Block]) -> Iterator[Block]:
    """The PDFs and the linked documents, whose size says little about their tokens."""
    return (block for block in _media(blocks) if block["type"] == "document")


def _media(blocks: list[Block]) -> Iterator[Block]:
    for block in blocks:
        if block["type"] == "text":
            continue
        match block:
            case {"type": "image"} | {"type": "document", "source": {"type": "base64" | "url"}}:
                yield block
            case {"type": "tool_result", "content": list(content)}:
                yield from _media(content)
