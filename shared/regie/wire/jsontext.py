"""JSON and text that can always be written as UTF-8.

JSON and Python both allow half of a surrogate pair in a string; UTF-8, Redis's scripts and the model's API
do not. Text is mended here, once, as it enters.
"""

import json
import re
from typing import Any

import msgspec

_SURROGATE = re.compile("[\ud800-\udfff]")
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


def mend(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def loads(data: bytes | bytearray | str) -> Any:
    """Raises ValueError for what is not JSON."""
    try:
        return _decode(data)
    except msgspec.DecodeError:
        return _decode(mend(json.dumps(json.loads(data), ensure_ascii=False)))


def dumps(value: object) -> str:
    """One line of JSON, also for readers that break lines wherever Unicode does."""
    line = _encode(value).decode()
    if line.isascii():
        return line
    return line.replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")
