"""The two short routes to the default agent."""

import re
from typing import Annotated

import msgspec
from fastapi import Query, Response

from regie.wire import jsontext
from regie.wire.events import Done, Error, ToolUse
from regie_gateway.http import guard, throttle
from regie_gateway.http.context import CurrentContext
from regie_gateway.http.openapi import CHAT_STREAM, STARTS, STREAM
from regie_gateway.http.replies import stream
from regie_gateway.http.requests import ChatRequest, Prompt, RunRequest
from regie_gateway.relay.streaming import Dialect
from regie_gateway.runs.admission import start

router = guard.router("short routes")
event_source = guard.router("short routes", cookie=True)

_REWORDED = re.compile(rb"^((?:id: .*\n)?)event: (tool_use|done)\ndata: (.*)", re.MULTILINE)
_OUT_OF_TURNS = Error("max_turns", "The agent used all its turns before it had an answer.").encode().encode()


class ChatDialect(Dialect):
    def translate(self, frames: bytes) -> bytes:
        frames = frames.replace(b"\nevent: text\n", b"\nevent: token\n")
        return _REWORDED.sub(_reword, frames) if b"event: tool_use" in frames or b"event: done" in frames else frames


def _reword(frame: re.Match[bytes]) -> bytes:
    id_line, name, data = frame.groups()
    if name == b"tool_use":
        call = jsontext.dumps({"tool": msgspec.json.decode(data, type=ToolUse).name})
        return id_line + b"event: tool_call\ndata: " + call.encode()
    done = msgspec.json.decode(data, type=Done)
    error = _OUT_OF_TURNS if done.stop_reason == "max_turns" and done.status == "completed" else b""
    return error + id_line + b"event: done\ndata: [DONE]"


@router.post("/chat", responses=CHAT_STREAM, response_class=Response, openapi_extra=STARTS)
@throttle.starts_runs
async def chat(body: ChatRequest, context: CurrentContext) -> Response:
    """One prompt, which stops the moment the client leaves.

    `text` is named `token`, `tool_use` is `tool_call` with `{tool}`, `max_turns` is also an `error`, and `done`
    carries `[DONE]`.
    """
    wanted = RunRequest(input=body.prompt, system=body.system, disconnect_grace=0)
    return stream(context, await start(context, wanted), ChatDialect())


@event_source.get("/agent/stream", responses=STREAM, response_class=Response, openapi_extra=STARTS)
@throttle.starts_runs
async def agent_stream(q: Annotated[Prompt, Query()], context: CurrentContext) -> Response:
    """One prompt, for a bare `EventSource`."""
    return stream(context, await start(context, RunRequest(input=q)), Dialect())
