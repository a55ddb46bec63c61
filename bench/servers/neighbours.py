"""The agents of a bad neighbour, beside the usual one. The paced model knows only one name for a tool."""

import asyncio
import os
from pathlib import Path

from bench.servers.agents import shop
from regie import Agent, Context, tool
from tests.support.samples import b64, pdf

__all__ = ["shop"]

_PDF = b64(pdf(padding=14_000_000))


@tool(name="look_up", idempotent=True)
async def dawdle(characters: int) -> str:
    """Take that many milliseconds."""
    await asyncio.sleep(characters / 1000)
    return "Done."


@tool(name="look_up", idempotent=True)
async def crash(characters: int, ctx: Context) -> str:
    """Kill that many workers."""
    if len(list(Path().glob(f"{ctx.run_id}.*"))) < characters:
        Path(f"{ctx.run_id}.{os.getpid()}").touch()
        os._exit(9)
    return "Done."


@tool(name="look_up")
def print_out(characters: int) -> list[dict[str, object]]:
    """Return four PDFs."""
    return [{"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": _PDF}}] * 4


@tool(name="look_up", client=True)
def ask(characters: int) -> str:
    """The client supplies the result."""


dawdler = Agent("dawdler", tools=[dawdle])
crasher = Agent("crasher", tools=[crash])
printer = Agent("printer", tools=[print_out])
asker = Agent("asker", tools=[ask])
sleeper = Agent("sleeper")
"""An operator has paused it."""
