"""Recorded API streams. They are not part of the project, so their tests skip where they are absent."""

import os
import random
from pathlib import Path

import pytest

FOLDER = Path(os.getenv("RECORDED_STREAMS", Path(__file__).parents[3] / "shared" / "streams"))
each_recording = pytest.mark.parametrize("recording", sorted(FOLDER.glob("*.sse")), ids=lambda path: path.stem)


def cut(data, seed):
    """The bytes in pieces of random length, a few bytes long for small seeds."""
    rng, place = random.Random(seed), 0
    while place < len(data):
        size = rng.randint(1, 4 ** (1 + seed % 6))
        yield data[place : place + size]
        place += size
