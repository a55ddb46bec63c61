"""The plain recipe: one FastAPI process that relays the SDK's stream. It has no auth, limits, queue or log."""

import asyncio
from collections.abc import AsyncIterator

import anthropic
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

from bench.servers.brief import MAX_TOKENS, MODEL, SYSTEM, Question, frame, look_up

HEARTBEAT_SECONDS = 15
TOOLS = [anthropic.beta_async_tool(look_up).to_dict()]

app = FastAPI()
client = anthropic.AsyncAnthropic()


async def answer(question: str, frames: asyncio.Queue[str | None]) -> None:
    messages = [{"role": "user", "content": question}]
    try:
        while True:
            async with client.messages.stream(
                model=MODEL, max_tokens=MAX_TOKENS, system=SYSTEM, tools=TOOLS, messages=messages
            ) as stream:
                async for text in stream.text_stream:
                    frames.put_nowait(frame("text", text=text))
                message = await stream.get_final_message()
            if message.stop_reason != "tool_use":
                break
            results = [
                {"type": "tool_result", "tool_use_id": block.id, "content": await look_up(**block.input)}
                for block in message.content
                if block.type == "tool_use"
            ]
            messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
        frames.put_nowait(frame("done", status="completed"))
    except anthropic.APIError as error:
        frames.put_nowait(frame("error", message=error.message))
    finally:
        frames.put_nowait(None)


async def heartbeat(frames: asyncio.Queue[str | None]) -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        frames.put_nowait(": heartbeat\n\n")


async def relay(question: str, request: Request) -> AsyncIterator[str]:
    frames: asyncio.Queue[str | None] = asyncio.Queue()
    tasks = [asyncio.create_task(answer(question, frames)), asyncio.create_task(heartbeat(frames))]
    try:
        while (next_frame := await frames.get()) and not await request.is_disconnected():
            yield next_frame
    finally:
        for task in tasks:
            task.cancel()


@app.post("/v1/runs")
async def run(question: Question, request: Request) -> StreamingResponse:
    return StreamingResponse(relay(question.input, request), media_type="text/event-stream")
