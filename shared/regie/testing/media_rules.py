"""The images and documents that the real API refuses, with the places and the error codes that it gives."""

import base64
import io
from collections.abc import Collection, Iterator
from typing import Any

from regie.testing.script import Refuse
from regie.testing.wires import Wire
from regie.wire.history import Block

_IMAGE_SIDE = 8000
_MANY_IMAGES, _SIDE_OF_MANY = 20, 2000


def objection(body: dict[str, Any], dead_urls: Collection[str], wire: Wire) -> Refuse | None:
    files = list(_files(body["messages"]))
    if not wire.takes_urls and (linked := [path for path, block in files if block["source"]["type"] == "url"]):
        return _refuse(f"{linked[0]}.image.source.base64.data: URL sources are not supported")
    if dead := [path for path, block in files if block["source"].get("url") in dead_urls]:
        return _refuse(
            "Unable to download the file. Please verify the URL and try again.", "media_download_failed", dead
        )
    has_format = "format" in body.get("output_config", {})
    if has_format and any((block.get("citations") or {}).get("enabled") for _, block in files):
        return _refuse("citations cannot be used together with output_config.format")

    sides: dict[str, int] = {}
    for path, block in files:
        source = block["source"]
        if source["type"] != "base64":
            continue
        if block["type"] == "image" and len(source["data"]) > wire.image_megabytes * 1024 * 1024:
            said = f"image exceeds {wire.image_megabytes} MB maximum: {len(source['data'])} bytes"
            return _refuse(f"{path}.image.source.base64: {said}")
        if (side := _longest_side(block["type"], source)) is None:
            said = "Could not process image" if block["type"] == "image" else "The PDF specified was not valid."
            return _refuse(said, "media_processing_failed", [path])
        sides[path] = side
    most = _SIDE_OF_MANY if sum(block["type"] == "image" for _, block in files) > _MANY_IMAGES else _IMAGE_SIDE
    if large := [path for path, side in sides.items() if side > most]:
        said = f"{large[0]}.image.source.base64.data: At least one of the image dimensions exceed max allowed size"
        return _refuse(f"{said}: {most} pixels", "image_dimensions_too_large", large, max_side_length_pixels=most)
    return None


def _files(messages: list[dict[str, Any]]) -> Iterator[tuple[str, Block]]:
    def within(path: str, holder: dict[str, Any]) -> Iterator[tuple[str, Block]]:
        content = holder.get("content")
        for place, block in enumerate(content if isinstance(content, list) else ()):
            if block["type"] in ("image", "document"):
                yield f"{path}.content.{place}", block
            elif block["type"] == "tool_result":
                yield from within(f"{path}.content.{place}", block)

    for place, message in enumerate(messages):
        yield from within(f"messages.{place}", message)


def _longest_side(kind: str, source: Block) -> int | None:
    """None for a file that is not what it says, and 0 for a PDF."""
    from PIL import Image

    try:
        content = base64.b64decode(source["data"], validate=True)
        if kind == "document":
            return 0 if b"%PDF-" in content[:1024] else None
        with Image.open(io.BytesIO(content)) as image:
            return max(image.size) if image.get_format_mimetype() == source["media_type"] else None
    except (ValueError, OSError):
        return None


def _refuse(message: str, code: str | None = None, paths: list[str] | None = None, **more: int) -> Refuse:
    details = {"paths": paths, **more} if paths else {}
    return Refuse(400, "invalid_request_error", message, error_code=code, details=details)
