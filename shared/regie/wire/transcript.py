"""A thread as its caller may see it: what the streams showed, and nothing that they hid. No I/O."""

import itertools
from collections.abc import Iterable, Iterator

import msgspec

from regie.wire.events import Omitted
from regie.wire.history import (
    IMPORTED,
    SERVER_CALLS,
    Block,
    Entry,
    Exchange,
    Moment,
    Omission,
    Partial,
    Question,
    ToolCall,
    Why,
    Withdrawn,
    moments,
    public_citation,
    server_call_failed,
    summary_of,
)
from regie.wire.views import MessageView


def messages(entries: Iterable[Entry]) -> list[MessageView]:
    """Each message that a run was sent, and after it one answer if the run said or did anything."""
    views: list[MessageView] = []
    server_calls: dict[str, str] = {}

    def answer_of(run: str) -> MessageView:
        if not views or (views[-1].role, views[-1].run_id) != ("assistant", run):
            views.append(MessageView("assistant", run, []))
        return views[-1]

    for moment in list(moments(entries)):
        match moment:
            case Question() if moment.content:
                views.append(MessageView("user", moment.run, moment.content, label=moment.label or moment.steer))
            case Exchange() if (
                blocks := list(_visible(moment, server_calls))
            ) or moment.answer.stop_reason == IMPORTED:
                answer_of(moment.answer.run).content += blocks
            case Partial():
                answer_of(moment.run).content.append({"type": "text", "text": moment.text})
                views[-1].partial = True
        if omitted := _omitted(moment):
            next(view for view in reversed(views) if view.role == "user").omitted.append(omitted)
    for view in views:
        view.text = "".join(block["text"] for block in view.content if block["type"] == "text")
    return views


def _omitted(moment: Moment) -> Omitted | None:
    if isinstance(moment, Exchange) and summary_of(moment.answer) is not None:
        return Omission(moment.answer.run, Why.COMPACTED).event()
    return moment.event() if isinstance(moment, Omission | Withdrawn) else None


def _visible(exchange: Exchange, server_calls: dict[str, str]) -> Iterator[Block]:
    answer, texts, said = exchange.answer, itertools.count(), dict(exchange.answer.said)
    for block in answer.content:
        kind = block["type"]
        gap = "\n\n" if kind == "text" and next(texts) in answer.breaks else ""
        if kind in answer.said:
            yield from [{"type": kind, "text": text}] if (text := said.pop(kind, "")) else []
        elif kind in answer.shows and block[kind]:
            sources = [public_citation(citation) for citation in block.get("citations") or ()]
            yield {"type": kind, "text": gap + block[kind]} | ({"citations": sources} if sources else {})
        elif kind in SERVER_CALLS:
            server_calls[block["id"]] = block["name"]
            yield {
                "type": "tool_use",
                "id": block["id"],
                "name": block["name"],
                "input": block["input"],
                "server": True,
            }
        elif name := server_calls.get(block.get("tool_use_id", "")):
            yield {
                "type": "tool_result",
                "id": block["tool_use_id"],
                "name": name,
                "is_error": server_call_failed(block),
            }
    for file in answer.files:
        yield {"type": "file", **msgspec.structs.asdict(file)}
    for call in exchange.calls.values():
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": call.input}
    yield from filter(None, map(_outcome, exchange.calls.values()))
    if answer.output_json:
        yield {"type": "result", "output": msgspec.json.decode(answer.output_json)}


def _outcome(call: ToolCall) -> Block | None:
    block: Block = {"type": "tool_result", "id": call.id, "name": call.name}
    if call.edited is not None:
        block["input"] = call.edited
    if call.decided and not call.decided.approve:
        return block | {"is_error": True, "denied": True}
    if returned := call.returned:
        return block | {"is_error": returned.is_error} | ({"content": returned.content} if returned.shown else {})
    return None
