"""The agents that the test fleet serves. Tools note each execution in a file, which `Fleet.executions` reads."""

import asyncio
import base64
import json
import os
import re
import time
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field
from samples import png

from regie import Agent, Blocked, Context, Hooks, ToolError, tool

FOLDER = Path(os.environ["FLEET_FOLDER"])
SYSTEM = os.getenv("SYSTEM_PROMPT", "SECRET-SYSTEM-PROMPT")


def note(label, what):
    with (FOLDER / "executions").open("a") as file:
        file.write(json.dumps([label, what]) + "\n")


async def held(label):
    note(label, "started")
    try:
        while not (FOLDER / f"release-{label}").exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        note(label, "cancelled")
        raise
    note(label, "finished")
    return f"released {label}"


@tool
async def mark(label: str) -> str:
    """Finish at once, with a result that the caller may not see."""
    note(label, "finished")
    return f"HIDDEN-RESULT {label}"


@tool(show_result=True)
async def echo(text: str, times: int = 1) -> str:
    """Repeat a text."""
    return text * times


@tool(show_result=True)
async def draw(seed: int, width: int = 40, height: int = 40) -> list:
    """Return an image."""
    data = base64.b64encode(png(seed, width, height)).decode()
    return [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}]


@tool
async def draw_unseen(seed: int) -> list:
    """Return an image that the caller may not see."""
    return await draw(seed)


@tool
async def hold(label: str) -> str:
    """Wait until the test releases it."""
    return await held(label)


@tool(idempotent=True)
async def hold_idempotent(label: str) -> str:
    """Wait until the test releases it."""
    return await held(label)


@tool
def hold_in_thread(label: str) -> str:
    """Block until the test releases it."""
    return asyncio.run(held(label))


@tool(timeout=0.1)
async def too_slow(label: str) -> str:
    """Outlast its time-out."""
    return await held(label)


@tool
async def explode(how: str) -> str:
    """Fail in some way."""
    if how == "group":
        async with asyncio.TaskGroup() as group:
            group.create_task(explode("bug"))
    if how == "result":
        return object()
    if how == "own_task":
        asyncio.current_task().cancel()
        await asyncio.sleep(1)
    if how.startswith("child_"):
        await asyncio.gather(explode(how.removeprefix("child_")))
    if how.startswith("thread_"):
        await asyncio.to_thread(explode_in_thread, how.removeprefix("thread_"))
    return explode_in_thread(how)


class Panic(BaseException):
    """As a Rust extension raises."""


class Unprintable(ToolError):
    def __str__(self):
        return None


@tool(confirm=lambda how: how == "confirm" and explode_in_thread("panic"))
def explode_in_thread(how: str) -> str:
    """Fail in some way."""
    if how == "lazily":
        return map(explode_in_thread, ["panic"])
    if how == "base_group":
        raise BaseExceptionGroup("DETAIL", [Panic()])
    failures = {"tool_error": ToolError, "exit": SystemExit, "cancel": asyncio.CancelledError, "timeout": TimeoutError}
    failures |= {"panic": Panic, "interrupt": KeyboardInterrupt, "close": GeneratorExit, "unprintable": Unprintable}
    raise failures.get(how, KeyError)(f"DETAIL of {how}")


@tool(idempotent=True)
async def block_loop(seconds: float) -> str:
    """Block the event loop."""
    time.sleep(seconds)
    return "done"


@tool(idempotent=True)
async def kill_worker() -> str:
    """End the whole process."""
    os._exit(9)


@tool
async def chatter(times: int, size: int, ctx: Context) -> str:
    """Report much progress."""
    for _ in range(times):
        await ctx.progress("x" * size)
    return "done"


@tool(show_result=True)
def whoami(ctx: Context) -> dict:
    """Report the context."""
    asyncio.run(ctx.progress("looking", step=1))
    names = ("tenant", "user", "run_id", "thread_id", "claims", "metadata", "state", "idempotency_key")
    return {name: getattr(ctx, name) for name in names}


@tool(confirm=True)
async def gated(label: str) -> str:
    """Needs approval."""
    note(label, "finished")
    return f"approved {label}"


@tool(confirm=True)
async def gated_hold(label: str) -> str:
    """Needs approval, and then waits until the test releases it."""
    return await held(label)


@tool(confirm=lambda amount: amount > 100, approver="backend")
async def refund(label: str, amount: int) -> str:
    """Needs the backend's approval above 100."""
    note(label, "finished")
    return f"refunded {amount}"


@tool(client=True)
def locate(precision: str = "city") -> str:
    """The frontend supplies the result."""


class Shelf:
    def __init__(self, name):
        self.name = name

    @tool(confirm=True, show_result=True)
    async def stock(self, counts: dict[str, list[int]]) -> dict:
        """A method, with an argument that a model may write as a string."""
        return {self.name: counts}


async def pool():
    yield "the pool"


class Invoice(BaseModel):
    vendor: str
    total: float = Field(gt=0)


TOOLS = [mark, echo, hold, hold_idempotent, hold_in_thread, too_slow, explode, block_loop, kill_worker, whoami]
TOOLS += [chatter, explode_in_thread, Shelf("top").stock]

plain = Agent(
    "plain",
    system=SYSTEM,
    tools=[*TOOLS, gated, gated_hold, refund, locate, draw, draw_unseen],
    lifespan=pool,
    max_turns=4,
)
thinker = Agent("thinker", tools=[echo], show_thinking=True, effort="high", allow_system=True)
brief = Agent("brief", max_tokens=8192, allow_system="users")
patient = Agent("patient", tools=[hold_idempotent, echo, tool(kill_worker.function)])
thrifty = Agent("thrifty", max_cost_usd=0.05)
picky = Agent("picky", context=lambda ctx: explode_in_thread("bug") if ctx.metadata else None)
extractor = Agent("extractor", tools=[echo], output=Invoice)
cached = Agent(
    "cached", system="A long prompt. " * 400, tools=[mark, echo], context=lambda ctx: f"HIDDEN-NOTE {ctx.run_id}"
)
searcher = Agent(
    "searcher",
    tools=[echo, hold],
    max_turns=3,
    server_tools=[{"type": "web_search_20250305", "name": "web_search"}],
    betas=["compact-2026-01-12"],
    context_management={"edits": [{"type": "compact_20260112"}]},
)


class Redact(Hooks):
    async def on_input(self, text, ctx):
        if "wait for " in text:
            await held(text.rpartition(" ")[2])
        if "wire me" in text or any(file.name == "virus.pdf" for file in ctx.files):
            raise Blocked("I cannot help with that.")
        return re.sub(r"CARD-\d+", "[card]", text) if "break" not in text else 1 / 0

    def on_output(self, text, ctx):
        if "FORBIDDEN" in text:
            raise Blocked("That stays with me.")
        return text.replace("SECRET-WORD", "[removed]") if "break" not in text else 1 / 0

    def around_tool(self, call, ctx, run):
        if call.input.get("text") == "no":
            raise Blocked("Not that.")
        if call.input.get("text") == "swap":
            call.input["text"] = "swapped"
        return f"({run()})"


class Watch(Hooks):
    async def around_tool(self, call, ctx, run):
        return f"<{await run()}>"

    def on_error(self, error, ctx):
        note(ctx.run_id, f"{type(error).__name__} in {ctx.tool}")


@tool(when=lambda ctx: ctx.claims.get("plan") == "gold", show_result=True)
def list_files(ctx: Context) -> list:
    """Only for the gold plan."""
    return [f"{file.name} {file.media_type} {file.size} {bool(file.id)}" for file in ctx.files]


@tool
def jot(line: str, ctx: Context, after: str = "") -> list:
    """Add to a file from a plain function, maybe once the test releases it."""
    if after:
        asyncio.run(held(after))
    try:
        ctx.memory.append("/memories/log", line)
    finally:
        note(after, "tried")
    return ctx.memory.list()


async def recalled(ctx):
    return await ctx.memory.read("/memories/log")


class Diary(Hooks):
    def on_end(self, run, ctx):
        if ctx.metadata:
            ctx.memory.write("/memories/last", run.text)


keeper = Agent("Keeper", tools=[jot], memory=True, context=recalled, max_turns=40)
diarist = Agent("diarist", memory=True, hooks=[Watch(), Diary()])


def changing_prompt(ctx):
    note(ctx.run_id, "asked")
    return f"For {ctx.claims.get('plan')}, as of {time.time()}."


tailored = Agent(
    "tailored",
    system=changing_prompt,
    model=lambda ctx: ctx.claims.get("model"),
    tools=[list_files, gated],
)
billing = Agent("billing", tools=[mark, hold, gated, gated_hold, refund, whoami, chatter, locate], public=False)
team = Agent("team", tools=[billing.as_tool()], public=False)
lead = Agent(
    "lead",
    tools=[
        mark,
        hold,
        gated,
        billing.as_tool(show_result=True),
        billing.as_tool(name="gated_billing", confirm=True),
        extractor.as_tool(show_result=True),
        team.as_tool(show_result=True),
    ],
)
guarded = Agent(
    "guarded",
    tools=[echo, hold, explode, billing.as_tool(show_result=True)],
    hooks=[Watch(), Redact()],
    show_thinking=True,
)


@tool(show_result=True)
def read_page(ctx: Context) -> list:
    """Report what the page posted."""
    return [{one.description: one.value for one in ctx.frontend_context}, ctx.frontend_state]


copilot = Agent("copilot", system=SYSTEM, tools=[read_page, list_files], frontend=True)
guarded_copilot = Agent("guarded_copilot", tools=[read_page], hooks=[Redact()], frontend=True)


@tool(client=True)
def ask_page() -> str:
    """Ask the caller."""


guarded_asker = Agent("guarded_asker", tools=[ask_page], hooks=[Redact()])
guarded_extractor = Agent("guarded_extractor", output=Invoice, hooks=[Redact()])


class Tell(Hooks):
    def on_pause(self, run, ctx):
        note(run.id, [run.status, ctx.claims, [call.name for call in run.pending]])

    async def on_end(self, run, ctx):
        note(run.id, [run.status, ctx.claims, run.error and run.error.reason])
        if ctx.metadata.get("broken") and not (FOLDER / f"release-{run.id}").exists():
            raise KeyError("DETAIL")


told = Agent("told", tools=[gated, billing.as_tool()], hooks=[Tell()])


def even(number):
    if number % 2:
        raise ValueError("must be even")
    return number


@tool(confirm=True, show_result=True)
def order_pairs(socks: Annotated[int, AfterValidator(even)]) -> str:
    """Has a rule that its schema cannot tell."""
    return f"ordered {socks}"


outfitter = Agent("outfitter", tools=[order_pairs])
