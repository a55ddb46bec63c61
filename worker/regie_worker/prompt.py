"""From a thread's entries to messages that the API accepts, whatever interrupted the thread. No I/O.

Appending entries never changes the messages before the last answer, which the prompt cache and the
signatures of thinking blocks both depend on.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal, TypedDict

from regie.history import (
    SERVER_CALLS,
    THINKING,
    Block,
    Call,
    Entry,
    Exchange,
    Moment,
    Note,
    Partial,
    Question,
    Withdrawn,
    moments,
)

NOT_RUN = "The call did not run, because the run was stopped first."
OUTCOME_UNKNOWN = "The call was started and then interrupted, so its outcome is unknown: it may have taken effect."
WITHHELD = "The call's result could not be sent to you."


class ApiMessage(TypedDict):
    role: Literal["user", "assistant"]
    content: list[Block]


def build_messages(entries: Sequence[Entry], definition: str, features: str) -> list[ApiMessage]:
    """The messages for the next call of the run that made the last entry, under the agent with these digests."""
    messages: list[ApiMessage] = []
    for run, group in groupby(list(moments(entries)), key=_run_of):
        happened = list(group)
        stranded = set() if run == entries[-1].run else _unanswered_server_calls(happened)
        prefix_changed = False
        for moment in happened:
            match moment:
                case Question():
                    _say(messages, "user", moment.content)
                case Note():
                    _say(messages, "user", [_text(moment.text)])
                case Partial():
                    _say(messages, "assistant", [_text(moment.text)])
                case Withdrawn():
                    _withdraw(messages)
                case Exchange(answer):
                    blocks = answer.content if answer.features == features else _portable(answer.content)
                    if stranded:
                        kept = [block for block in blocks if not _belongs_to(stranded, block)]
                        blocks, prefix_changed = kept, prefix_changed or len(kept) < len(blocks)
                    _exchange(
                        messages,
                        moment,
                        blocks,
                        keep_thinking=answer.definition == definition and not prefix_changed,
                    )
    if isinstance(last := happened[-1], Exchange) and last.answer.features != features and not last.calls:
        # A paused turn cannot go on without the features that it paused in, so it is made again.
        return messages[:-1] if messages[-1]["role"] == "assistant" else messages
    return messages


def _exchange(messages: list[ApiMessage], exchange: Exchange, blocks: list[Block], *, keep_thinking: bool) -> None:
    """Only a turn that stopped for `tool_use` has calls. In any other, such a block may be cut and never ran."""
    said = [
        block
        for block in blocks
        if (keep_thinking or block["type"] not in THINKING)
        and (block["type"] != "tool_use" or block["id"] in exchange.calls)
        and not _is_blank(block)
    ]
    while said and said[-1]["type"] in THINKING:
        said.pop()
    _say(messages, "assistant", said)
    if exchange.calls:
        _say(messages, "user", [_result(exchange.calls[b["id"]]) for b in said if b["type"] == "tool_use"])


def _result(call: Call) -> Block:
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
        _say(
            messages,
            "user",
            [_result_block(block["tool_use_id"], WITHHELD, is_error=True) for block in results],
        )


def _unanswered_server_calls(happened: list[Moment]) -> set[str]:
    blocks = [block for moment in happened if isinstance(moment, Exchange) for block in moment.answer.content]
    return {b["id"] for b in blocks if b["type"] in SERVER_CALLS} - {b.get("tool_use_id") for b in blocks}


def _belongs_to(stranded: set[str], block: Block) -> bool:
    """Whether it is one of those server calls, or stems from one. It notes the ids of those that do."""
    if stranded.isdisjoint((block.get("id"), block.get("tool_use_id"), (block.get("caller") or {}).get("tool_id"))):
        return False
    if "id" in block:
        stranded.add(block["id"])
    return True


def _portable(blocks: list[Block]) -> list[Block]:
    """What any request may hold, whatever its server tools and betas."""
    fields = {"text": ("type", "text"), "tool_use": ("type", "id", "name", "input")}
    return [{name: block[name] for name in fields[block["type"]]} for block in blocks if block["type"] in fields]


def _run_of(moment: Moment) -> str:
    return moment.answer.run if isinstance(moment, Exchange) else moment.run


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _is_blank(block: Block) -> bool:
    return block["type"] == "text" and (not block["text"] or block["text"].isspace())
