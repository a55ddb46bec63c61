"""Reads a file's text, and refuses rather than garble it."""

import re
from pathlib import Path

import chardet

from regie.cli.batch.faults import BadInputError, warn
from regie.media.text import CODE_PAGES, WESTERN

_ENCODINGS = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", *CODE_PAGES, "mac_roman", "cp850")
_POSSIBLE, _LIKELY = 0.25, 0.55
"""Shares of the best guess's confidence."""
_LINE_END = re.compile(r"\r+\n|\r")
_SAMPLE = re.compile(r".{0,30}[^\x00-\x7f].{0,50}")


def text_of(path: Path, encoding: str | None) -> str:
    content = path.read_bytes()
    if content.startswith(b"PK\x03\x04"):
        raise BadInputError(str(path), "this is a workbook or an archive. Save it as CSV, or give a folder")
    chosen = encoding or _encoding_of(path, content)
    try:
        text = _LINE_END.sub("\n", content.decode(chosen)).lstrip("\ufeff").rstrip("\x1a")
    except UnicodeDecodeError as error:
        before = _LINE_END.sub("\n", error.object[: error.start].decode(chosen, "replace"))
        fault = f"this is not {chosen}, as the file is taken to be. Mend the line, or name another with --encoding"
        raise BadInputError(_line_after(path, before), fault) from None
    except (LookupError, UnicodeError):
        raise BadInputError("--encoding", f"{chosen!r} is not an encoding, as utf-8 and cp1252 are") from None
    if not chosen.lower().startswith("utf") and (sample := _SAMPLE.search(text)):
        remark = f"read as {chosen}: {sample[0]!r}. If that is wrong, pass --encoding."
        warn(_line_after(path, text[: sample.start()]), remark)
    return text


def _encoding_of(path: Path, content: bytes) -> str:
    """UTF-8 if any of it is, so that one bad byte cannot garble the rest. Excel's usual code page wins if likely."""
    if b"\0" not in content and (content.isascii() or not content.decode(errors="ignore").isascii()):
        return "utf-8"
    guesses = chardet.detect_all(
        content,
        ignore_threshold=True,
        max_bytes=len(content),
        prefer_superset=True,
        compat_names=False,
        include_encodings=_ENCODINGS,
    )
    best, most = guesses[0]["encoding"], guesses[0]["confidence"]
    if not best:
        raise BadInputError(str(path), "this is not text. For documents, give their folder")
    rivals = {one["encoding"] or best: one["confidence"] for one in guesses if one["confidence"] >= most * _POSSIBLE}
    text = content.decode(best, "replace")
    if rivals.get(WESTERN, 0) > most * _LIKELY or content.decode(WESTERN, "replace") == text:
        return WESTERN
    if any(content.decode(one, "replace") != text for one in rivals):
        raise BadInputError(str(path), f"it may be in {' or '.join(rivals)}. Name the right one with --encoding")
    return best


def _line_after(path: Path, before: str) -> str:
    number = before.count("\n") + 1
    return f"{path}, line {number}"
