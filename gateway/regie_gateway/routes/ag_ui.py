"""The route that AG-UI's `HttpAgent` calls."""

from functools import partial

from fastapi import Response

from regie_gateway.http import guard, throttle
from regie_gateway.http.context import CurrentContext
from regie_gateway.http.problems import Problem
from regie_gateway.protocols import ag_ui_frontend
from regie_gateway.protocols.ag_ui_request import AgUiRequest
from regie_gateway.protocols.ag_ui_stream import AgUiStream
from regie_gateway.protocols.translation import answerable, responses
from regie_gateway.runs.chats import Chat, find_question

router = guard.router("AG-UI")


@router.post("/v1/ag-ui/{agent}", responses=responses("AG-UI's events."), response_class=Response)
@throttle.starts_runs
async def ag_ui_run(agent: str, body: AgUiRequest, context: CurrentContext) -> Response:
    """Answer the newest user message, or the pending calls; or, with nothing new, replay the last answer."""
    chat, message = await Chat.of(context, agent, body.thread_id), body.question()
    if not message and not body.resume:
        raise Problem("invalid_request", "messages must hold a user message.")
    known = message and find_question(await chat.history_with(await chat.line()), message.id)
    back_to = body.up_to_question()
    if message and (not known or (len(back_to) == len(body.messages) and not body.resume)):
        frontend = ag_ui_frontend.read(body) if chat.takes_frontend else None
        joined = await chat.ask(message, replacing=bool(known), attempt=body.run_id, frontend=frontend)
        ignored = [] if chat.takes_frontend else list(body.frontend_fields())
        return await chat.respond(joined, partial(AgUiStream, body, [], ignored=ignored))

    run, decisions = await chat.answering(body.decisions())
    owes_an_answer = body.resume and run.pending and answerable(run.pending, by_backend=context.caller.is_backend)
    if decisions or owes_an_answer:
        return await chat.respond(await chat.confirm(run, decisions), partial(AgUiStream, body, []), decisions)
    return await chat.respond(await chat.replay(known.run if known else run.id), partial(AgUiStream, body, back_to))
