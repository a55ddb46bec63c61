"""Turns text into UTF-8, whichever way it was saved."""

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-32")
WESTERN = "cp1252"
CODE_PAGES = (*(f"cp{number}" for number in (*range(1250, 1258), 874, 932, 949, 950)), "gb18030")


def to_utf8(content: bytes, charset: str = "") -> bytes | None:
    """None if it is not text. A declared `charset` outweighs every other code page that fits."""
    import chardet.registry

    # A few accents fit several code pages, and then the most widely used one wins.
    bonuses = {chardet.registry.lookup_encoding(charset) or WESTERN: 0.5, WESTERN: 0.02}
    guesses = chardet.detect_all(
        content.replace(b"\x1b", b" "),  # A log's colours do not make it binary.
        ignore_threshold=True,
        max_bytes=len(content),
        prefer_superset=True,
        compat_names=False,
        include_encodings=(*_UNICODE, *CODE_PAGES, *bonuses),
    )
    encoding = max(guesses, key=lambda one: one["confidence"] + bonuses.get(one["encoding"] or "", 0))["encoding"]
    return content.decode(encoding.replace("utf-8-sig", "utf-8"), "replace").encode() if encoding else None
