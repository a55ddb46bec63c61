"""The one way in for a file: an upload, or the source of a block from a caller or a tool.

The bytes say what a file is. Its declared type only names a text's kind and charset, and shows that something
which claims to be an image or a PDF is not one.
"""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from email.message import Message
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import pybase64

from regie.media import UnfitError, images, pdfs, text
from regie.wire import media
from regie.wire.history import Block

_readers = ThreadPoolExecutor(3, "regie-media")
"""Few, since each may hold a decoded image; and one more than a gateway lets any tenant use."""

_WEB_ADDRESS = re.compile(r"https?://[^/?#]+([^?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_ASKS_FOR_A_FORMAT = re.compile(r"=(pdf|png|jpe?g|gif|webp)\b", re.IGNORECASE)
_NEVER_FETCHED = re.compile(
    r"\.(docx?|xlsx?|pptx?|od[tsp]|rtf|epub|[ct]sv|zip|gz|mp[34]|wav|mov|svg|hei[cf]|avif|tiff?|bmp)", re.IGNORECASE
)


class UnknownKindError(UnfitError):
    """The file is none of the kinds that the model takes, and does not claim to be."""


class Media(NamedTuple):
    """A file as the model takes it. Text is in UTF-8."""

    content: bytes
    media_type: str
    pages: int | None = None


async def read_file(content: bytes, declared: str) -> Media:
    """Raises `UnfitError` with the cause."""
    return await asyncio.wrap_future(_readers.submit(_read, content, declared))


async def read_block(block: Block) -> tuple[Block, Media | None]:
    """A block of the type that fits its source; and, for an image or a PDF in base64, the file for it to refer to.

    Raises `UnfitError` with the cause.
    """
    if block["type"] not in ("image", "document"):
        return block, None
    match source := block["source"]:
        case {"type": "base64", "data": str(data)} | {"type": "url", "url": str(data)} if source[
            "type"
        ] == "base64" or _is_data_url(data):
            declared = str(source.get("media_type") or ("image/*" if block["type"] == "image" else ""))
            return await asyncio.wrap_future(_readers.submit(_read_inline, block, data, declared))
        case {"type": "url", "url": str(url)}:
            _check_address(url)
        case {"type": "text", "data": str(data)}:
            return _text_document(block, data), None
        case {"type": "file", "file_id": str()} | {"type": "content", "content": str() | list()}:
            pass
        case _:
            raise UnfitError("the source is not one of the Messages API")
    return block, None


def _read(content: bytes, declared: str) -> Media:
    kind = media.essence(declared)
    claims_image = kind.startswith("image") and "svg" not in kind
    if not content:
        raise UnfitError("the file is empty")
    if pdfs.is_pdf(content):
        return Media(content, media.PDF, pdfs.count_pages(content))
    if not claims_image and kind != media.PDF and (utf8 := text.to_utf8(content, _charset(declared))):
        if not utf8.decode("utf-8-sig").strip():
            raise UnfitError("the text is empty")
        return Media(utf8, kind if media.is_text(kind) else "text/plain")
    try:
        return Media(*images.admit(content))
    except images.NoImageError:
        if claims_image:
            raise
        if media.block_type(kind):
            raise UnfitError(f"the file is not {'a PDF' if kind == media.PDF else 'text'}") from None
        raise UnknownKindError("the model takes images, PDFs and text, and the file is none of them") from None


def _read_inline(block: Block, data: str, declared: str) -> tuple[Block, Media | None]:
    if _is_data_url(data):
        head, _, data = data[5:].partition(",")
        content = _decode(data) if head.lower().endswith(";base64") else unquote_to_bytes(data)
        declared = f"{declared};{head.partition(';')[2]}" if declared else head
    else:
        content = _decode(data)
    file = _read(content, declared)
    if media.is_text(file.media_type):
        return _text_document(block, file.content.decode("utf-8-sig")), None
    return (block | {"type": "document"} if file.media_type == media.PDF else {"type": "image"}), file


def _text_document(block: Block, data: str) -> Block:
    if not data or data.isspace():
        raise UnfitError("the text is empty")
    return block | {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": data}}


def _decode(data: str) -> bytes:
    """Base64 in either alphabet, with or without line breaks and padding."""
    data = "".join(line.strip() for line in data.split("\n"))
    alphabet = "-_" if "-" in data or "_" in data else None
    try:
        return pybase64.b64decode(data + "=" * (-len(data) % 4), alphabet, validate=True)
    except ValueError:
        raise UnfitError("the data is not base64") from None


def _is_data_url(data: str) -> bool:
    return data[:5].lower() == "data:"


def _charset(declared: str) -> str:
    header = Message()
    header["content-type"] = " ".join(declared[:256].split())
    return header.get_content_charset("")


def _check_address(url: str) -> None:
    """The model's provider fetches it, so only its name can show that it is of no use."""
    if not (parts := _WEB_ADDRESS.fullmatch(url)):
        raise UnfitError("the address is not http or https")
    suffix = PurePosixPath(parts[1]).suffix
    if _NEVER_FETCHED.fullmatch(suffix) and not _ASKS_FOR_A_FORMAT.search(parts[2]):
        raise UnfitError(f"an address must lead to a PDF or a JPEG, PNG, GIF or WebP image, not to a {suffix} file")
