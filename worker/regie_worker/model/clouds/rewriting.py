"""Rewrites a request for a cloud that takes the model in its path.

The SDK does this only for a dict, which it copies twice and encodes anew: too slow for the event loop when a request
holds megabytes. Here the fields that do not change stay bytes.
"""

from typing import Any

import msgspec

from regie.model_names import ModelName

API_VERSION = "2026-10-21"

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def taken_apart(cloud: str, body: bytes) -> tuple[ModelName, dict[str, Any]]:
    """The model, and the other fields. A `cache_control` moves to the last block, where every model takes it."""
    fields: dict[str, Any] = _fields(body)
    if mark := fields.pop("cache_control", None):
        *messages, last = _items(fields["messages"])
        message = _fields(last)
        *blocks, block = _items(message["content"])
        fields["messages"] = [*messages, {**message, "content": [*blocks, _fields(block) | {"cache_control": mark}]}]
    return ModelName(cloud, msgspec.json.decode(fields.pop("model"))), fields
