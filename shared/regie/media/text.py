"""Turns text into UTF-8, whichever way it was saved."""

import codecs
import re
from contextlib import suppress

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WIDE = ("utf-16-le", "utf-16-be")
_WESTERN = "cp1252"
_CODE_PAGES = (*(f"cp{number}" for number in (*range(1250, 1258), 874, 932, 949, 950)), "gb18030", "mac-roman")
_UNTRUSTED = ("iso8859-1", "idna", "punycode")
"""The first is mostly said of cp1252. The others are not charsets, and take quadratic time."""
_CONTROL = re.compile(rb"[\0\2-\6\x10-\x19]")
"""Control characters that not even a terminal's log has."""
_SAMPLE = 16 * 1024


def to_utf8(content: bytes, charset: str | None = None) -> bytes | None:
    """The same bytes if they are UTF-8, and None if they are not text. A declared `charset` only replaces a guess."""
    head = content[:_SAMPLE]
    encoding = next((name for mark, name in _MARKS if head.startswith(mark)), None)
    if not encoding and _is_binary(head):
        encoding = next((name for name, odds in _odds(head, _WIDE).items() if odds > 0.5), None)
        if not encoding or not "".join(head.decode(encoding, "ignore").split()).isprintable():
            return None
    if not encoding:
        try:
            content.decode()
            return content
        except UnicodeDecodeError as error:
            if _CONTROL.search(head):
                return None
            line = max(content.rfind(b"\n", 0, error.start) + 1, error.start - _SAMPLE // 2)
            encoding = _legacy_encoding(content, charset, content[line : line + _SAMPLE])
    converted = content.decode(encoding, "replace").encode(errors="replace")
    return None if _is_binary(converted[:_SAMPLE]) else converted


def _is_binary(head: bytes) -> bool:
    """A stray NUL, as an export or a crash leaves, does not make it so."""
    return len(_CONTROL.findall(head)) > len(head) / 16


def _legacy_encoding(content: bytes, charset: str | None, sample: bytes) -> str:
    with suppress(LookupError, ValueError):
        if charset and codecs.lookup(charset).name not in _UNTRUSTED and content.decode(charset):
            return charset
    as_utf8 = content.decode(errors="replace")
    if len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) >= 2 * as_utf8.count("\ufffd"):
        return "utf-8"  # With a few broken characters, as in a log that was cut.
    odds = _odds(sample, _CODE_PAGES) if sum(byte > 127 for byte in sample) > 3 else {}
    # A few accents fit several code pages, and then the most widely used one wins.
    return max(odds, key=lambda name: odds[name] * (2 if name == _WESTERN else 1), default=_WESTERN)


def _odds(sample: bytes, encodings: tuple[str, ...]) -> dict[str, float]:
    """How likely each of these is, the likeliest first."""
    import chardet

    guesses = chardet.detect_all(sample, True, include_encodings=encodings, no_match_encoding=encodings[0])
    return {codecs.lookup(name).name: guess["confidence"] for guess in guesses if (name := guess["encoding"])}
