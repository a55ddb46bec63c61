"""Checks, converts and scales images, with Pillow."""

from __future__ import annotations

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from regie.media import UnfitError

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_SIDE = 8000
MAX_BYTES = 7_500_000
"""The API's 10 MB, which it counts in base64."""
MAX_PIXELS = 120_000_000
"""The most that is decoded, at up to 4 bytes each."""
SCALED_SIDE = 4000
"""The longer side of an image that was too large. The API scales further before the model sees it."""

_TAKEN = {"JPEG": "image/jpeg", "MPO": "image/jpeg", "PNG": "image/png", "GIF": "image/gif", "WEBP": "image/webp"}
# Not EPS, for which Pillow runs Ghostscript.
_READ = ("JPEG", "PNG", "GIF", "WEBP", "AVIF", "BMP", "TIFF", "JPEG2000", "ICO", "PSD", "PPM", "QOI", "PCX", "TGA")
_LOSSY = ("JPEG", "MPO", "WEBP", "AVIF")
_TOO_MANY_PIXELS = f"the image has more than {MAX_PIXELS:,} pixels"


class NoImageError(UnfitError):
    """The bytes are in no image format that is read here."""


def admit(content: bytes) -> tuple[bytes, str]:
    """An image that the API takes, and its media type: the same bytes, if it takes those."""
    content = _without_damaged_metadata(content)
    with _opened(content) as image:
        if image.format == "TIFF" and getattr(image, "is_animated", False):
            raise UnfitError("the TIFF has several pages: send it as a PDF, or each page as an image")
        if image.format not in _TAKEN or max(image.size) > MAX_SIDE or len(content) > MAX_BYTES:
            return _rewritten(image, SCALED_SIDE)
        image.draft(None, (1, 1))
        image.load()  # Only decoding shows that a file is cut short.
        return content, _TAKEN[image.format]


def fit(content: bytes, max_side: int) -> tuple[bytes, str]:
    """The image with no side over `max_side`, and its media type. The same input always gives the same bytes."""
    with _opened(content) as image:
        if image.format in _TAKEN and max(image.size) <= max_side:
            return content, _TAKEN[image.format]
        return _rewritten(image, max_side)


def _without_damaged_metadata(content: bytes) -> bytes:
    """A PNG without the optional chunks whose checksum is wrong. Browsers skip those, but Pillow refuses the image."""
    if not content.startswith(b"\x89PNG"):
        return content
    kept, start = bytearray(content[:8]), 8
    while (kind := content[start + 4 : start + 8]).isalpha() and kind != b"IDAT":
        chunk = content[start : start + 12 + int.from_bytes(content[start : start + 4])]
        if kind[:1].isupper() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept += chunk
        start += len(chunk)
    return content if len(kept) == start else bytes(kept) + content[start:]


@contextmanager
def _opened(content: bytes) -> Iterator[Image]:
    """The image, not yet decoded. Whatever goes wrong with it is an `UnfitError`."""
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(content), formats=_READ) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnfitError(_TOO_MANY_PIXELS)
            yield image
    except UnfitError:
        raise
    except UnidentifiedImageError:
        raise NoImageError("the file is not an image in a known format, such as JPEG, PNG, GIF or WebP") from None
    except Image.DecompressionBombError:
        raise UnfitError(_TOO_MANY_PIXELS) from None
    except Exception as error:  # Pillow's decoders raise errors of many types.
        raise UnfitError("the image is damaged or cut short") from error


def _rewritten(image: Image, side: int) -> tuple[bytes, str]:
    """Upright and within `side` and `MAX_BYTES`: a PNG, or a JPEG if it was lossy or a PNG is too large."""
    from PIL import ImageOps

    lossy = image.format in _LOSSY
    image.draft(None, (side, side))
    image = _in_plain_colours(image)
    image.thumbnail((side, side))
    ImageOps.exif_transpose(image, in_place=True)
    while True:
        kind, written = "JPEG" if lossy and image.mode != "RGBA" else "PNG", io.BytesIO()
        image.save(written, kind, quality=85, compress_level=3, icc_profile=image.info.get("icc_profile"))
        if written.tell() <= MAX_BYTES:
            return written.getvalue(), _TAKEN[kind]
        if lossy:
            image.thumbnail((max(image.size) * 2 // 3,) * 2)
        lossy = True


def _in_plain_colours(image: Image) -> Image:
    """In 8-bit grey, RGB or RGBA, which scale smoothly and which every decoder reads."""
    from PIL import ImageOps

    if image.mode.startswith(("I", "F")):  # Converting these clips at 255, which leaves most of them white.
        image = image.convert("F")
        _, brightest = image.getextrema()
        return ImageOps.grayscale(image.point(lambda value: value * (255 / (brightest or 1))))  # type: ignore[operator]
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    if mode != image.mode:
        image = image.convert(mode)
        image.info.pop("icc_profile", None)
    return image
