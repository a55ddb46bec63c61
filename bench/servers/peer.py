"""Pydantic AI behind FastAPI. It has no auth, limits, queue or log."""

from collections.abc import AsyncIterator

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic_ai import Agent

from bench.servers.brief import MAX_TOKENS, MODEL, SYSTEM, Question, frame, look_up

app = FastAPI()
agent = Agent(f"anthropic:{MODEL}", instructions=SYSTEM, tools=[look_up], model_settings={"max_tokens": MAX_TOKENS})


async def relay(question: str) -> AsyncIterator[str]:
    async with agent.run_stream(question) as result:
        # Its default holds each delta, the first too, for up to 100 ms.
        async for text in result.stream_text(delta=True, debounce_by=None):
            yield frame("text", text=text)
    yield frame("done", status="completed")


@app.post("/v1/runs")
async def run(question: Question) -> StreamingResponse:
    return StreamingResponse(relay(question.input), media_type="text/event-stream")
