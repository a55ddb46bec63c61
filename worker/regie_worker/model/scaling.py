"""Scales the images of a thread for which the API has asked for smaller ones, as it does when there are many."""

from collections.abc import Sequence
from contextlib import suppress

import pybase64
from msgspec.structs import replace

from regie.wire.history import Block, Entry, Question, Returned


class Scaler:
    """Scales each image once for a run. It blocks, so it belongs in a thread."""

    def __init__(self) -> None:
        self._sources: dict[tuple[str, int], Block] = {}

    def scale(self, entries: Sequence[Entry], max_side: int) -> list[Entry]:
        return [
            replace(entry, content=[self._block(block, max_side) for block in entry.content])
            if isinstance(entry, Question | Returned) and isinstance(entry.content, list)
            else entry
            for entry in entries
        ]

    def _block(self, block: Block, max_side: int) -> Block:
        from regie.media import images

        if block["type"] != "image" or block["source"]["type"] != "base64":
            return block
        key = block["source"]["data"], max_side
        if key not in self._sources:
            self._sources[key] = block["source"]
            with suppress(ValueError):  # The API says what it makes of an image that cannot be read.
                content, media_type = images.fit(pybase64.b64decode(key[0]), max_side)
                self._sources[key] = {
                    "type": "base64",
                    "media_type": media_type,
                    "data": pybase64.b64encode_as_string(content),
                }
        return block | {"source": self._sources[key]}
