"""The agent that the workers serve. Each tool notes that it began, and then takes a moment."""

import asyncio
import os
import time
from pathlib import Path

from regie import Agent, Hooks, tool

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def begin(label):
    with Path(os.environ["FLEET_FOLDER"], "begun").open("a") as file:
        file.write(f"{label}\n")


@tool(idempotent=True)
async def look_up(label: str, seconds: float) -> str:
    """May run again."""
    begin(label)
    await asyncio.sleep(seconds)
    return label


@tool(idempotent=True)
async def draw(label: str, seconds: float) -> list:
    """May run again, and returns an image, which has to wait for the database."""
    begin(label)
    await asyncio.sleep(seconds)
    return [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}]


@tool
def charge(label: str, seconds: float) -> str:
    """Must not run twice."""
    begin(label)
    time.sleep(seconds)
    return label


@tool(confirm=True)
async def delete(label: str, seconds: float) -> str:
    """Must not run twice, nor without approval."""
    begin(label)
    await asyncio.sleep(seconds)
    return label


@tool(idempotent=True)
async def poison(label: str, seconds: float) -> str:
    """Kills its worker, every time."""
    begin(label)
    await asyncio.sleep(seconds)
    os._exit(int(os.environ["POISONED"]))


class Tell(Hooks):
    def on_pause(self, run, ctx):
        with Path(os.environ["FLEET_FOLDER"], "told").open("a") as file:
            file.write(" ".join([run.id, run.status, *(call.id for call in run.pending)]) + "\n")

    on_end = on_pause


clerk = Agent(
    "clerk", model="claude-opus-4-8", tools=[look_up, draw, charge, delete, poison], max_tokens=100_000, hooks=[Tell()]
)
