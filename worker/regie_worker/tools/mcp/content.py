"""From the result of an MCP call to content blocks."""

from contextlib import suppress
from typing import Any

from regie import ToolError
from regie.wire import jsontext, media
from regie.wire.history import Block, text_block


def to_blocks(result: dict[str, Any]) -> list[Block]:
    """Raises ToolError for a result that is an error, which the API takes only as text."""
    content = result.get("content") or []
    blocks = [block for item in (content if isinstance(content, list) else [content]) for block in _blocks(item)]
    if (data := result.get("structuredContent")) is not None and not _repeats(data, blocks):
        blocks.append(text_block(jsontext.dumps(data)))
    if result.get("isError"):
        raise ToolError("\n".join(block.get("text", f"[Left out: one {block['type']}.]") for block in blocks))
    return blocks


def _blocks(item: Any) -> list[Block]:
    match item:
        case {"type": "text", "text": str(text)}:
            return [text_block(text)]
        case {"type": "image" | "audio", "data": str(data)}:
            return [_file(data, item.get("mimeType"))]
        case {"type": "resource", "resource": {"text": str(text)} as resource}:
            return [_heading(resource), text_block(text)]
        case {"type": "resource", "resource": {"blob": str(data)} as resource}:
            return [_heading(resource), _file(data, resource.get("mimeType"))]
    return [text_block(jsontext.dumps(item))]  # A link, or a type that is newer than this code.


def _heading(resource: dict[str, Any]) -> Block:
    return text_block(f"Resource {resource.get('uri')} ({resource.get('mimeType') or 'of no stated type'}):")


def _file(data: str, declared: object) -> Block:
    """The intake reads it when the result is recorded, and gives the block the type that its bytes call for."""
    media_type = str(declared or "")
    if (kind := media.essence(media_type)).startswith("audio/"):
        return text_block(f"[Left out: {len(data) * 3 // 4} bytes of {kind}, which the model cannot read.]")
    source = {"type": "base64", "media_type": media_type, "data": data}
    return {"type": "image" if kind.startswith("image/") else "document", "source": source}


def _repeats(data: Any, blocks: list[Block]) -> bool:
    """Whether the text has the data already. The Python SDK wraps what is no object, and sends a list item by item."""
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    values = list(map(_parsed, texts))
    forms = [data, data["result"]] if isinstance(data, dict) and data.keys() == {"result"} else [data]
    return bool(texts) and any(form in (*texts, *values, texts, values) for form in forms)


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return jsontext.loads(text)
    return text
