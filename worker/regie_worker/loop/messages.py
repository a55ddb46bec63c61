"""What a run does with a message before the model is sent it: its first, and each that steers it."""

import dataclasses

from msgspec.structs import replace

from regie import Blocked, Context
from regie.live import runs as live_runs
from regie.live.steps import MessageTaken, Screened
from regie.runtime.retry import persist
from regie.wire import jsontext
from regie.wire.events import Steer
from regie.wire.history import Answer, Note, Omission, Question, Setup, Why, of_kind, text_block
from regie.wire.reasons import Reason
from regie_worker.loop import frontend
from regie_worker.loop.attempt import Attempt
from regie_worker.loop.screening import Screen
from regie_worker.tools.invoke import invoke

_NOTHING_LEFT = "[This message was removed.]"
_SHOWN_CHARACTERS = 10_000


async def begin(attempt: Attempt) -> None:
    """Do what is done once for a run, unless an earlier worker has: screen its message, and ask the agent's choices."""
    history, agent = attempt.history, attempt.agent
    is_new = not of_kind(Answer, history.own_entries)
    question = history.question
    frontend.show_to_tools(attempt)
    if attempt.run.unscreened or (is_new and attempt.hooks.has("on_input") and not question.screened):
        attempt.journal.step(Screened())
        await history.replace_question(await _screen(attempt, question, attempt.context))
        frontend.show_to_tools(attempt)
    try:
        if agent.depends_on_context and not of_kind(Setup, history.own_entries):
            await history.record_large(await _choose(attempt))
        if (agent.context or question.frontend) and is_new and not of_kind(Note, history.own_entries):
            await _add_context(attempt)
        for setup in of_kind(Setup, history.own_entries):
            attempt.use(await attempt.served.variants(setup))
        await frontend.offer_tools(attempt)
    except Exception:
        if is_new:
            history.record_omission(Omission(attempt.run.id, Why.NO_CONTEXT, attempt.run.id, "question"))
        raise


async def take_steering(attempt: Attempt) -> None:
    """Add the oldest message of the run's inbox to its history. One that is blocked is dropped, and the run goes on."""
    history, journal = attempt.history, attempt.journal
    sent = await persist(lambda: live_runs.next_message(history.store.live, attempt.run.id))
    if not sent:  # Redis has lost it.
        return journal.step(MessageTaken())
    question = await history.expand(replace(sent, run=attempt.run.id, steer=sent.run))
    known, files = attempt.context.files, await history.attachments(question)
    try:
        question = await _screen(attempt, question, dataclasses.replace(attempt.context, files=files))
    except Exception as error:
        if not isinstance(error, Blocked):
            await attempt.report_error("on_input failed", error)
        journal.emit(Steer("", blocked_message(error)))
    else:
        await history.record_question(question)
        files = files and await history.attachments(question)  # With their titles as screened.
        attempt.context = dataclasses.replace(attempt.context, files=[*known, *files])
        journal.emit(Steer(question.text[:_SHOWN_CHARACTERS]))
    return journal.step(MessageTaken())


def blocked_message(error: Exception) -> str:
    said = jsontext.mend(str(error))[:_SHOWN_CHARACTERS] if isinstance(error, Blocked) else Reason.INTERNAL.message
    return said or Reason.BLOCKED.message


async def _screen(attempt: Attempt, question: Question, context: Context) -> Question:
    text = await attempt.hooks.screen("on_input", question.text, context)
    if question.frontend:
        question = replace(question, frontend=await frontend.screen(attempt, question.frontend, context))
    screen = Screen(attempt.hooks, "on_input", dataclasses.replace(context, source="document"))
    blocks = [block if block["type"] == "text" else await screen.block(block) for block in question.content]
    if text == question.text:
        return replace(question, content=blocks, screened=True)
    files = [block for block in blocks if block["type"] != "text"]
    texts = [text_block(text)] if text.strip() else [] if files else [text_block(_NOTHING_LEFT)]
    return replace(question, content=[*files, *texts], screened=True)


async def _choose(attempt: Attempt) -> Setup:
    agent, context = attempt.agent, attempt.context
    model = await invoke(agent.model, context) if callable(agent.model) else None
    system = await invoke(agent.system, context) if callable(agent.system) else None
    if not isinstance(model, str | None) or (callable(agent.system) and not isinstance(system, str)):
        raise TypeError("The functions for an agent's model and system return a str.")
    without = [tool.name for tool in agent.tools if tool.when and not await invoke(tool.when, context)]
    return Setup(attempt.run.id, model or attempt.definition.model, system and jsontext.mend(system), without)


async def _add_context(attempt: Attempt) -> None:
    own = attempt.agent.context and await invoke(attempt.agent.context, attempt.context)
    if texts := [str(text) for text in (own, frontend.quoted(attempt.history.question.frontend)) if text]:
        await attempt.history.record_large(Note(attempt.run.id, jsontext.mend("\n\n".join(texts))))
