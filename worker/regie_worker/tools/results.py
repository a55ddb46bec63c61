"""From what a tool returns to content that the API accepts."""

from typing import Any

from regie.media import images
from regie.wire import jsontext
from regie.wire.history import Block, text_block
from regie_worker.model import sizes
from regie_worker.tools.values import to_plain

_MEDIA_BYTES = 20 * 1024 * 1024
_EMPTY = "(empty)"


def to_content(value: object, most_characters: int) -> str | list[Block]:
    plain = jsontext.mend(value) if isinstance(value, str) else to_plain(value)
    if isinstance(plain, list) and plain and all(map(is_block, plain)):
        blocks = _of_one_kind(plain)
        fit = _fit_search_results if blocks and blocks[0]["type"] == "search_result" else _fit
        return fit(blocks, most_characters) or _EMPTY
    text = plain if isinstance(plain, str) else jsontext.dumps(plain)
    return _cut(text, most_characters) if text.strip() else _EMPTY


def is_block(item: Any) -> bool:
    """Strict, so that rows which happen to have a `type` stay data."""
    match item:
        case {"type": "text", "text": str(), **rest} | {"type": "image", "source": {"type": str()}, **rest}:
            return not rest
        case {"type": "document", "source": {"type": str()}, **rest}:
            return rest.keys() <= {"title", "context", "citations"}
        case {"type": "search_result", "source": str(), "title": str(), "content": list(content), **rest}:
            return rest.keys() <= {"citations"} and all(map(_is_text, content))
    return False


def _is_text(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") == "text" and isinstance(item.get("text"), str)


def _of_one_kind(blocks: list[Block]) -> list[Block]:
    """The API takes search results only among their like. Text joins them; beside media, they become text."""
    blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    found = next((block for block in blocks if block["type"] == "search_result"), None)
    if not found:
        return blocks
    if all(block["type"] in ("search_result", "text") for block in blocks):
        note = found | {"source": "tool", "title": "Note"}
        return [note | {"content": [block]} if block["type"] == "text" else block for block in blocks]
    return [
        text_block("\n".join([block["title"], block["source"], *(part["text"] for part in block["content"])]))
        if block["type"] == "search_result"
        else block
        for block in blocks
    ]


def _fit_search_results(results: list[Block], characters: int) -> list[Block]:
    """What says that they were cut goes inside the last one."""
    fitted: list[Block] = []
    for result in results:
        if fitted and characters <= len(result["source"]) + len(result["title"]):
            fitted[-1]["content"].append(text_block(f"[Cut: {len(results) - len(fitted)} more results were left out.]"))
            break
        heading = {name: _cut(result[name], characters) for name in ("source", "title")}
        characters = max(0, characters - sum(map(len, heading.values())))
        fitted.append(result | heading | {"content": _fit(result["content"], characters) or [text_block(_EMPTY)]})
        characters -= sum(len(part["text"]) for part in result["content"])
    return fitted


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
                kind = "media" if "data" in block["source"] else "text"
                size = sizes.size(block)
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
