"""Checks a PDF and counts its pages, with pypdf."""

import io
import logging

from regie.media import UnfitError

MAX_BYTES = 24_000_000
"""In base64 this fills the API's 32 MB for a request."""
MAX_PAGES = 600
_DAMAGED = "the PDF is damaged or cut short"

logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # Its warnings quote the file.


def is_pdf(content: bytes) -> bool:
    """Readers allow a little before the header. A text that only mentions it does not end as a PDF does."""
    head = content[:1024]
    return head.lstrip().startswith(b"%PDF-") or (b"%PDF-" in head and content[-1024:].rstrip().endswith(b"%%EOF"))


def count_pages(content: bytes) -> int:
    """Raises `UnfitError` for a PDF that the API would refuse."""
    from pypdf import PdfReader

    if len(content) > MAX_BYTES:
        raise UnfitError(f"the PDF is too large for a request to the model: it may be {MAX_BYTES:,} bytes at most")
    if b"startxref" not in content:  # pypdf would look for it line by line, for seconds.
        raise UnfitError(_DAMAGED)
    try:
        with io.BytesIO(content) as stream:  # A reader is a cycle, and would keep the bytes until it is collected.
            reader = PdfReader(stream)
            pages = None if reader.is_encrypted else len(reader.pages)
    except Exception as error:  # pypdf raises errors of many types.
        raise UnfitError(_DAMAGED) from error
    if pages is None:
        raise UnfitError("the PDF is encrypted: save it without a password or restrictions")
    if not 0 < pages <= MAX_PAGES:
        raise UnfitError(f"the PDF has {pages} pages, and the model takes from 1 to {MAX_PAGES}")
    return pages
