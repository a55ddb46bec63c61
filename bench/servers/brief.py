"""What the contenders share: the agent and, for the two that have no wire format of their own, Régie's."""

import json

from pydantic import BaseModel

MODEL = "claude-opus-4-8"
MAX_TOKENS = 8192
SYSTEM = "You answer questions about a shop's catalogue. Be brief, and look up what you do not know."


async def look_up(characters: int) -> str:
    """Read the catalogue, up to that many characters."""
    return "x" * characters


class Question(BaseModel):
    input: str


def frame(event: str, **data: object) -> str:
    return f"event: {event}\ndata: {json.dumps(data)}\n\n"
