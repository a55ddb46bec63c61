"""From a thread's entries to messages that the API accepts, whatever interrupted the thread. No I/O.

Appending entries, other than omissions and summaries, never changes the messages before the last answer, which the
prompt cache and the signatures of thinking blocks both depend on.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal, TypedDict

from regie.wire.history import (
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
    summary_of,
    text_block,
)

NOT_RUN = "The call did not run, because the run was stopped first."
OUTCOME_UNKNOWN = "The call was started and then interrupted, so its outcome is unknown: it may have taken effect."
TRIMMED = "[The oldest messages of this conversation are left out, because it is too long.]"
SUMMARISED = "[The conversation so far is in the summary that follows.]"
CONTAINER_EXPIRED = "[The container in which your code ran has expired, and its files are gone.]"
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
    if any(isinstance(entry, Omission) and entry.trims for entry in entries):
        _say(messages, "user", [text_block(TRIMMED)])
    context = None  # The last text of the agent's `context` that the messages hold.
    earlier = (entry for entry in entries if isinstance(entry, Answer) and entry.run != entries[-1].run)
    with_server_calls = {answer.run for answer in earlier for block in answer.content if block["type"] in SERVER_CALLS}
    for run, group in groupby(list(moments(entries)), key=_run_of):
        happened = list(group)
        stranded = _unanswered_server_calls(happened if run in with_server_calls else _until_expiry(happened))
        prefix_changed = False
        for moment in happened:
            match moment:
                case Question():
                    _say(messages, "user", moment.content)
                case Note(text=text) if moment.is_correction or text != context:
                    context = context if moment.is_correction else text
                    _say(messages, "user", [text_block(text)])
                case Partial():
                    _say(messages, "assistant", [text_block(moment.text)])
                case Withdrawn():
                    context = None
                    _withdraw(messages)
                case Omission(why=Why.CONTAINER_EXPIRED):
                    _say(messages, "user", [text_block(CONTAINER_EXPIRED)])
                case Exchange(answer):
                    blocks, summary = answer.content, summary_of(answer)
                    if summary is not None:  # It stands for all that came before it.
                        blocks, context, prefix_changed = blocks[summary:], None, False
                        messages[:] = [{"role": "user", "content": [text_block(SUMMARISED)]}]
                    if answer.features != features or (not compacts and any(b["type"] == "compaction" for b in blocks)):
                        _exchange(messages, moment, _portable(messages, answer), keep_thinking=False)
                        continue
                    kept = list(_without(stranded, blocks)) if stranded else blocks
                    prefix_changed |= kept != blocks
                    _exchange(
                        messages, moment, kept, keep_thinking=answer.definition == definition and not prefix_changed
                    )
    return messages


def current_container(entries: Sequence[Entry], features: str) -> Answer | None:
    """The answer that names the container in which the model's code last ran, unless that is gone."""
    for entry in reversed(entries):
        if isinstance(entry, Omission) and entry.why is Why.CONTAINER_EXPIRED:
            return None
        if isinstance(entry, Answer) and entry.container:
            return entry if entry.features == features else None
    return None


def _exchange(messages: list[ApiMessage], exchange: Exchange, blocks: list[Block], *, keep_thinking: bool) -> None:
    said = []
    for block in blocks:
        if block["type"] == "tool_use" and block["id"] not in exchange.calls:
            keep_thinking = False  # The turn stopped for another reason, so it never ran. What follows is bound to it.
        elif (keep_thinking or block["type"] not in THINKING) and not _is_blank(block):
            said.append(block)
    while said and said[-1]["type"] in THINKING:
        said.pop()
    _say(messages, "assistant", said)
    if exchange.calls:
        _say(messages, "user", [_result(exchange.calls[b["id"]]) for b in said if b["type"] == "tool_use"])
    elif unrun := [b["name"] for b in exchange.answer.content if b["type"] == "tool_use"] + exchange.answer.cut_calls:
        why = (
            "was cut off at the limit of tokens"
            if exchange.answer.stop_reason in CUT_SHORT
            else "came as the run ended"
        )
        _say(messages, "user", [text_block(f"[Your call of {', '.join(unrun)} {why}, and did not run.]")])


def _result(call: ToolCall) -> Block:
    if call.returned:
        return _result_block(call.id, call.returned.content, is_error=call.returned.is_error)
    if call.decided and not call.decided.approve:
        return _result_block(call.id, call.decided.denial, is_error=True)
    return _result_block(call.id, OUTCOME_UNKNOWN if call.started else NOT_RUN, is_error=True)


def _result_block(call_id: str, content: str | list[Block], *, is_error: bool) -> Block:
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    return block | {"is_error": True} if is_error else block


def _say(messages: list[ApiMessage], role: Literal["user", "assistant"], blocks: Iterable[Block]) -> None:
    if content := [block for block in blocks if not _is_blank(block)]:
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += content
        else:
            messages.append({"role": role, "content": content})


def _withdraw(messages: list[ApiMessage]) -> None:
    if messages and messages[-1]["role"] == "user":
        results = [block for block in messages.pop()["content"] if block["type"] == "tool_result"]
        _say(messages, "user", [block | {"content": WITHHELD} for block in results])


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
