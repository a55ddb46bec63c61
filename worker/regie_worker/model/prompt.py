"""From a thread's entries to messages that the API accepts, whatever interrupted the thread. No I/O.

Appending entries, other than omissions and summaries, never changes the messages before the last answer, which the
prompt cache and the signatures of thinking blocks both depend on.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse, groupby
from typing import Literal, TypedDict

from regie.wire import jsontext
from regie.wire.history import (
    COMPACTION,
    CUT_SHORT,
    PAUSED,
    SERVER_CALLS,
    THINKING,
    Answer,
    Block,
    Entry,
    Exchange,
    Moment,
    Note,
    Omission,
    Partial,
    Question,
    ToolCall,
    Why,
    Withdrawn,
    moments,
    of_kind,
    runs_with,
    summary_of,
    text_block,
)

NOT_RUN = "The call did not run, because the run was stopped first."
OUTCOME_UNKNOWN = "The call was started and then interrupted, so its outcome is unknown: it may have taken effect."
TRIMMED = "[The oldest messages of this conversation are left out, because it is too long.]"
SUMMARISED = "[The conversation so far is in the summary that follows.]"
UNPROMPTED = "[You began this conversation.]"
CONTAINER_EXPIRED = "[The container in which your code ran has expired, and its files are gone.]"
UNREADABLE = "[A part of the conversation is missing here, because the server cannot read it.]"
WITHHELD = "The call ended, and need not be made again, but its result could not be sent to you."


class ApiMessage(TypedDict):
    role: Literal["user", "assistant"]
    content: list[Block]


def build_messages(
    entries: Sequence[Entry], definition: str, features: str, *, compacts: bool = True
) -> list[ApiMessage]:
    """The messages for the next call of the run that made the last entry, under the agent with these digests.

    `entries` have had their omissions applied. `compacts` says whether the request may hold a compaction block.
    """
    messages: list[ApiMessage] = []
    if any(omission.trims for omission in of_kind(Omission, entries)):
        _say(messages, "user", [text_block(TRIMMED)])
    happened, answers = list(moments(entries)), of_kind(Answer, entries)
    stranded, compacted = _stranded_calls(happened, runs_with(SERVER_CALLS, answers)), runs_with(COMPACTION, answers)
    context = None  # The last text of the agent's `context` that the messages hold.
    changed = None  # The run that has lost a block, to which its later thinking is bound.
    began = 0  # The place of the run's question.
    for place, moment in enumerate(happened):
        if not isinstance(moment, Exchange):
            began = place if isinstance(moment, Question) and not moment.steer else began
            context = _interject(messages, moment, context, happened[began])
            continue
        answer, blocks = moment.answer, moment.answer.content
        is_foreign = answer.features != features
        if answer.run in compacted:
            if (summary := summary_of(answer)) is not None:  # It stands for all that came before it.
                blocks, context, changed = blocks[summary:], None, None
                messages[:] = [{"role": "user", "content": [text_block(SUMMARISED)]}]
            is_foreign |= not compacts and any(block["type"] in COMPACTION for block in blocks)
        if is_foreign:
            blocks = _portable(messages, answer)
        elif answer.run in stranded and (kept := list(_without(stranded[answer.run], blocks))) != blocks:
            blocks, changed = kept, answer.run
        is_unchanged = not is_foreign and answer.definition == definition and answer.run != changed
        _exchange(messages, moment, blocks, keep_thinking=is_unchanged)
        lacks_context = context is None and answer.run in compacted and moment.calls
        if lacks_context and (context := _context_to_repeat(happened[began : place + 1])):
            _say(messages, "user", [text_block(context)])
    if messages and messages[0]["role"] == "assistant":  # As an imported thread may.
        messages.insert(0, {"role": "user", "content": [text_block(UNPROMPTED)]})
    return messages


def takes_messages(entries: Sequence[Entry]) -> bool:
    """Whether a user's message may follow a run's entries: not while the provider is in the middle of its turn."""
    answers = of_kind(Answer, entries)
    return not answers or not (answers[-1].stop_reason in PAUSED or _unanswered_server_calls(list(moments(entries))))


def current_container(entries: Sequence[Entry], features: str) -> Answer | None:
    """The answer that names the container in which the model's code last ran, unless that is gone."""
    for entry in reversed(entries):
        if type(entry) is Omission and entry.why is Why.CONTAINER_EXPIRED:
            return None
        if type(entry) is Answer and entry.container:
            return entry if entry.features == features else None
    return None


def _interject(messages: list[ApiMessage], moment: Moment, context: str | None, question: Moment) -> str | None:
    """Add a moment that is not an exchange. Returns the last text of the agent's `context`, as it then is."""
    if isinstance(moment, Question):
        _say(messages, "user", moment.content)
    elif isinstance(moment, Note) and (moment.is_correction or moment.text != context):
        _say(messages, "user", [text_block(moment.text)])
        return context if moment.is_correction else moment.text
    elif isinstance(moment, Partial):
        _say(messages, "assistant", [text_block(moment.text)])
    elif isinstance(moment, Withdrawn):
        _withdraw(messages, question.content if moment.only_own and isinstance(question, Question) else [])
        return None
    elif isinstance(moment, Omission) and moment.why is Why.UNREADABLE:
        _say(messages, "user", [text_block(UNREADABLE)])
    elif isinstance(moment, Omission) and moment.why is Why.CONTAINER_EXPIRED:
        _say(messages, "user", [text_block(CONTAINER_EXPIRED)])
    return context


def _exchange(messages: list[ApiMessage], exchange: Exchange, blocks: list[Block], *, keep_thinking: bool) -> None:
    said = []
    for block in blocks:
        if block["type"] == "tool_use" and block["id"] not in exchange.calls:
            keep_thinking = False  # The turn stopped for another reason, so it never ran. What follows is bound to it.
        elif (keep_thinking or block["type"] not in THINKING) and not _is_blank(block):
            said.append(block)
    while said and said[-1]["type"] in THINKING:
        said.pop()
    _append(messages, "assistant", said)
    if exchange.calls:
        _append(messages, "user", [_result(exchange.calls[b["id"]]) for b in said if b["type"] == "tool_use"])
    elif unrun := [b["name"] for b in exchange.answer.content if b["type"] == "tool_use"] + exchange.answer.cut_calls:
        why = (
            "was cut off at the limit of tokens"
            if exchange.answer.stop_reason in CUT_SHORT
            else "came as the run ended"
        )
        _say(messages, "user", [text_block(f"[Your call of {', '.join(unrun)} {why}, and did not run.]")])


def _result(call: ToolCall) -> Block:
    if call.returned:
        return _result_block(call.id, _with_edit(call, call.returned.content), is_error=call.returned.is_error)
    if call.decided and not call.decided.approve:
        return _result_block(call.id, call.decided.denial, is_error=True)
    if call.decided and call.decided.result is not None:  # It came from outside, and the run stopped before taking it.
        is_final = call.started and not call.started.wrapped
        content = call.decided.result if is_final else WITHHELD
        return _result_block(call.id, _with_edit(call, content), is_error=call.decided.is_error)
    return _result_block(call.id, _with_edit(call, OUTCOME_UNKNOWN) if call.started else NOT_RUN, is_error=True)


def _with_edit(call: ToolCall, content: str | list[Block]) -> str | list[Block]:
    if call.edited is None:
        return content
    note = f"[The approver edited this call. In the place of your input, it had: {jsontext.dumps(call.edited)}]"
    if isinstance(content, str):
        return f"{content}\n\n{note}"
    if content and content[-1]["type"] == "search_result":  # No other block may stand beside those.
        return [*content[:-1], content[-1] | {"content": [*content[-1]["content"], text_block(note)]}]
    return [*content, text_block(note)]


def _result_block(call_id: str, content: str | list[Block], *, is_error: bool) -> Block:
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    return block | {"is_error": True} if is_error else block


def _say(messages: list[ApiMessage], role: Literal["user", "assistant"], blocks: Iterable[Block]) -> None:
    _append(messages, role, list(filterfalse(_is_blank, blocks)))


def _append(messages: list[ApiMessage], role: Literal["user", "assistant"], content: list[Block]) -> None:
    if messages and messages[-1]["role"] == role:
        messages[-1]["content"] += content
    elif content:
        messages.append({"role": role, "content": content})


def _withdraw(messages: list[ApiMessage], question: list[Block]) -> None:
    """Take back what the model has not answered: from the blocks of `question` on, if those very ones are among it."""
    if messages and messages[-1]["role"] == "user":
        blocks, own = messages.pop()["content"], set(map(id, question))
        start = next((place for place, block in enumerate(blocks) if id(block) in own), 0)
        withheld = [block | {"content": WITHHELD} for block in blocks[start:] if block["type"] == "tool_result"]
        _say(messages, "user", blocks[:start] + withheld)


def _context_to_repeat(happened: list[Moment]) -> str | None:
    """The run's text of `context`, which a summary has replaced. No text may follow while a server call is open."""
    text = next((one.text for one in happened if isinstance(one, Note) and not one.is_correction), None)
    return text if text and not _unanswered_server_calls(happened) else None


def _stranded_calls(happened: list[Moment], runs: set[str]) -> dict[str, set[str]]:
    """The server calls of these runs that will never have a result. The last run's may yet, unless they expired."""
    if not runs:
        return {}
    by_run = {run: list(group) for run, group in groupby(happened, key=_run_of) if run in runs}
    if (last := _run_of(happened[-1])) in by_run:
        by_run[last] = _until_expiry(by_run[last])
    return {run: calls for run, own in by_run.items() if (calls := _unanswered_server_calls(own))}


def _unanswered_server_calls(happened: list[Moment]) -> set[str]:
    blocks = [block for moment in happened if isinstance(moment, Exchange) for block in moment.answer.content]
    return {b["id"] for b in blocks if b["type"] in SERVER_CALLS} - {b.get("tool_use_id") for b in blocks}


def _until_expiry(happened: list[Moment]) -> list[Moment]:
    """What happened before the run's container last expired. Code that was waiting in it will never end."""
    expiries = (n for n, one in enumerate(happened) if isinstance(one, Omission) and one.why is Why.CONTAINER_EXPIRED)
    return happened[: max(expiries, default=0)]


def _without(stranded: set[str], blocks: list[Block]) -> Iterator[Block]:
    """The blocks less those server calls, and the ones that stem from them, whose ids it notes.

    A call of the agent's own tools stays, as one that the model made itself, because it may have taken effect.
    """
    for block in blocks:
        if stranded.isdisjoint((block.get("id"), block.get("tool_use_id"), (block.get("caller") or {}).get("tool_id"))):
            yield block
        elif block["type"] == "tool_use":
            yield {name: value for name, value in block.items() if name != "caller"}
        elif "id" in block:
            stranded.add(block["id"])


def _portable(messages: list[ApiMessage], answer: Answer) -> list[Block]:
    """What any request may hold, whatever its server tools and betas. A summary takes the place of `messages`."""
    blocks: list[Block] = []
    for block in answer.content:
        match block:
            case {"type": "compaction", "content": str(summary)}:
                messages[:], blocks = (
                    [{"role": "user", "content": [text_block(f"The conversation so far:\n{summary}")]}],
                    [],
                )
            case {"type": "text"}:
                blocks.append(text_block(block["text"]))
            case {"type": "tool_use"}:
                blocks.append({name: block[name] for name in ("type", "id", "name", "input")})
    # A paused turn cannot go on without the features that it paused in, so it is made again.
    return [] if answer.stop_reason in PAUSED else blocks


def _run_of(moment: Moment) -> str:
    return moment.answer.run if isinstance(moment, Exchange) else moment.run


def _is_blank(block: Block) -> bool:
    return block["type"] == "text" and (not block["text"] or block["text"].isspace())
