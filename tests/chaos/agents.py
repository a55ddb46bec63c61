"""The agent that the workers serve, and its sub-agent. Each tool notes that it began, and then takes a moment."""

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


def deputy():
    """It has a model of its own, by which its `usage` events are told from its parent's."""
    tools = [look_up, draw, charge, delete]
    agent = Agent("deputy", description="Does a part.", model="claude-haiku-4-5", tools=tools, max_tokens=20_000)
    return agent.as_tool(show_result=True)


clerk = Agent(
    "clerk",
    model="claude-opus-4-8",
    tools=[look_up, draw, charge, delete, poison, deputy()],
    max_tokens=100_000,
    max_turns=20,
    hooks=[Tell()],
)
