"""The routes that the Vercel AI SDK's `useChat` calls. A chat is a thread."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import Header, Response

from regie.live import runs
from regie.wire.states import Status
from regie.wire.views import RunView
from regie_gateway.http import guard, throttle
from regie_gateway.http.context import CurrentContext
from regie_gateway.http.openapi import answers
from regie_gateway.http.replies import reply
from regie_gateway.protocols.ai_sdk_history import ui_message, with_unique_ids
from regie_gateway.protocols.ai_sdk_request import UiChatRequest
from regie_gateway.protocols.ai_sdk_stream import UiMessageStream
from regie_gateway.protocols.translation import answerable, responses
from regie_gateway.runs import reading
from regie_gateway.runs.chats import Chat

router = guard.router("Vercel AI SDK")

_STREAM = responses("The UI message stream.")
_IDLE: dict[int | str, dict[str, Any]] = {204: {"description": "The chat has no active run."}}

ResetStep = Annotated[bool, Header(description="The client knows the chunk `reset-step`, as version 7 does.")]


def _stream(knows_reset_step: bool) -> Callable[..., UiMessageStream]:
    return partial(UiMessageStream, knows_reset_step=knows_reset_step)


@router.post("/v1/ai-sdk/{agent}", responses=_STREAM, response_class=Response)
@throttle.starts_runs
async def ai_sdk_send(
    agent: str, body: UiChatRequest, context: CurrentContext, x_regie_reset_step: ResetStep = False
) -> Response:
    """Send, edit or regenerate a user's message; or answer the pending calls in the assistant's."""
    chat, last = await Chat.of(context, agent, body.id), body.last()
    if last.role == "user":
        replacing = body.replaces(last)
        joined = await chat.ask(last.question(body.regie), replacing=replacing, attempt=None if replacing else "")
        return await chat.respond(joined, _stream(x_regie_reset_step))
    run, decisions = await chat.answering(last.decisions())
    rest = partial(_stream(x_regie_reset_step), continues=last)
    return await chat.respond(await chat.confirm(run, decisions), rest, decisions)


@router.get("/v1/ai-sdk/{agent}/{chat_id:name}/stream", responses=_STREAM | _IDLE, response_class=Response)
@throttle.exempt
async def ai_sdk_resume(
    agent: str, chat_id: str, context: CurrentContext, x_regie_reset_step: ResetStep = False
) -> Response:
    """Replay the newest active run from its start, then follow it."""
    chat = await Chat.of(context, agent, chat_id)
    if not (line := await chat.line()):
        return Response(status_code=204, headers={"cache-control": "no-store"})
    return await chat.respond(await chat.replay(line[-1]), _stream(x_regie_reset_step))


@router.post("/v1/ai-sdk/{agent}/{chat_id:name}/cancel", responses=answers(RunView) | _IDLE)
@throttle.exempt
async def ai_sdk_cancel(agent: str, chat_id: str, context: CurrentContext) -> Response:
    """Stop the chat's active runs for good. The SDK's own `stop()` only closes the connection."""
    run = await (await Chat.of(context, agent, chat_id)).cancel()
    return reply(run.view()) if run else Response(status_code=204)


@router.get("/v1/ai-sdk/{agent}/{chat_id:name}", responses=answers(list[dict[str, Any]]))
async def ai_sdk_history(agent: str, chat_id: str, context: CurrentContext) -> Response:
    """The chat as `UIMessage[]`, less an answer that is being written: the resume route has all of that."""
    chat = await Chat.of(context, agent, chat_id)
    line = await chat.line()
    async with context.share.turn():
        entries = await chat.history_with(line)
    # A page shows a file by its address, where it can send no credentials, so the user's own go inline.
    messages = await reading.messages_with_files(context, entries)
    head = await runs.get(context.live, line[0]) if line else None
    if head and head.status in (Status.QUEUED, Status.RUNNING) and line == [head.id]:
        messages = [message for message in messages if (message.role, message.run_id) != ("assistant", head.id)]
    asked = head.pending if head and answerable(head.pending, by_backend=context.caller.is_backend) else []
    active = head.id if head and not head.status.ended else None
    newest = next((message for message in reversed(messages) if message.run_id == active), None)
    shown = [ui_message(message, under_way=message is newest, asked=asked) for message in messages]
    return reply(with_unique_ids(shown))
