"""From what a tool returns to content that the API accepts."""

import json
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from regie.media import images
from regie.wire import jsontext
from regie.wire.history import Block

_MEDIA_BYTES = 20 * 1024 * 1024
_EMPTY = "(empty)"


def to_plain(value: object) -> Any:
    """Anything that pydantic can serialise, as JSON's own types and with its text mended."""
    with suppress(UnicodeEncodeError):  # Pydantic lets half a surrogate pair through in a value, but not in a key.
        value = to_jsonable_python(value, inf_nan_mode="null")
    text = json.dumps(value, ensure_ascii=False, default=to_jsonable_python)
    return jsontext.loads(jsontext.mend(text))


def to_content(value: object, most_characters: int) -> str | list[Block]:
    plain = jsontext.mend(value) if isinstance(value, str) else to_plain(value)
    if isinstance(plain, list) and plain and all(map(_is_block, plain)):
        return _fit(plain, most_characters) or _EMPTY
    text = plain if isinstance(plain, str) else jsontext.dumps(plain)
    return _cut(text, most_characters) if text.strip() else _EMPTY


def _is_block(item: Any) -> bool:
    """Strict, so that rows which happen to have a `type` stay data."""
    match item:
        case {"type": "text", "text": str(), **rest} | {"type": "image", "source": {"type": str()}, **rest}:
            return not rest
        case {"type": "document", "source": {"type": str()}, **rest}:
            return rest.keys() <= {"title", "context", "citations"}
        case {"type": "search_result", "source": str(), "title": str(), "content": list(), **rest}:
            return rest.keys() <= {"citations"}
    return False


def _fit(blocks: list[Block], characters: int) -> list[Block]:
    """Text is cut to the characters that are left. Any other block goes in whole or not at all."""
    fitted, room = [], {"text": characters, "media": _MEDIA_BYTES}
    for block in blocks:
        match block:
            case {"type": "text", "text": text}:
                fitted += [block | {"text": _cut(text, room["text"])}] if text.strip() else []
                room["text"] -= len(text)
            case {"type": "document", "source": {"type": "text", "data": str(text)} as source}:
                fitted.append(block | {"source": source | {"data": _cut(text, room["text"])}})
                room["text"] -= len(text)
            case _:
                kind = "media" if "data" in block["source"] and block["type"] != "search_result" else "text"
                size = len(jsontext.dumps(block))
                if block["type"] == "image":  # A larger one is scaled before it is stored.
                    size = min(size, images.MAX_BYTES * 4 // 3)
                if size > room[kind]:
                    size, block = 0, {"type": "text", "text": f"[Cut: one {block['type']} was too large to include.]"}
                fitted.append(block)
                room[kind] -= size
        if room["text"] < 0:
            break
    return fitted


def _cut(text: str, characters: int) -> str:
    if len(text) <= characters:
        return text
    return f"{text[:characters]}\n[Cut: the result was too long. It went on for {len(text) - characters} characters.]"
