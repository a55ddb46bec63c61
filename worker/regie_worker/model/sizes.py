"""How large content is, in bytes and in tokens. The tokens are high guesses, since they size a reservation."""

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
    return round((total_bytes - sum(size for size, _ in media)) / BYTES_PER_TOKEN) + sum(count for _, count in media)


def _media(blocks: list[Block]) -> Iterator[tuple[int, int]]:
    """The bytes and the likely tokens of each image and PDF, whose size says little about its tokens."""
    for block in blocks:
        if block["type"] == "text":
            continue
        match block:
            case {"type": "image", "source": source}:
                yield len(source.get("data", "")), _IMAGE_TOKENS
            case {"type": "document", "source": {"type": "base64", "data": data}}:
                yield len(data), _IMAGE_TOKENS + len(data) // _PDF_BYTES_PER_TOKEN
            case {"type": "document", "source": {"type": "url"}}:
                yield 0, _LINKED_DOCUMENT_TOKENS
            case {"type": "tool_result", "content": list(content)}:
                yield from _media(content)
