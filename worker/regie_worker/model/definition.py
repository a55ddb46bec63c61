"""An agent made ready to serve: its tools gathered, its definition checked, its requests built."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from regie import Agent, Tool
from regie.live.fleet import AgentInfo
from regie.wire.digests import digest
from regie.wire.history import Answer, Block, Entry
from regie.wire.views import ToolInfo
from regie_worker.model.output import output_schema
from regie_worker.model.prices import Prices
from regie_worker.model.prompt import build_messages

_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_WITHOUT_ADAPTIVE_THINKING = re.compile(r"claude-(3|(haiku|sonnet|opus)-4(-[015]\b|-\d{8}|$))")

# High guesses, since they size a reservation.
_BYTES_PER_TOKEN, _PDF_BYTES_PER_TOKEN, _IMAGE_TOKENS, _LINKED_DOCUMENT_TOKENS = 2.5, 20, 5000, 100_000


class Request(NamedTuple):
    body: bytes
    prompt_tokens: int
    """An estimate from above."""
    definition: str


class Definition:
    def __init__(
        self,
        agent: Agent,
        model: str,
        tools: Sequence[Tool[..., Any]],
        state: Any = None,
        instructions: Sequence[str] = (),
    ) -> None:
        self.agent, self.model, self.state = agent, model, state
        self.tools = {tool.name: tool for tool in tools}
        self.features = digest(sorted(one["type"] for one in agent.server_tools), sorted(agent.betas))
        self.headers = {"anthropic-beta": ",".join(agent.betas)} if agent.betas else {}

        # The cache matches a prefix of tools, system and messages, so the first two are fixed and in order.
        declared: list[Block] = [dict(one) for one in agent.server_tools]
        declared += [{"name": t.name, "description": t.description, "input_schema": t.schema} for t in tools]
        declared.sort(key=_name)
        if twice := [a for a, b in pairwise(declared) if _name(a) == _name(b)]:
            raise ValueError(f"it has two tools named {_name(twice[0])!r}")
        self._system: list[Block] = [
            {"type": "text", "text": text} for text in (agent.system, *instructions) if text.strip()
        ]
        if fixed := self._system or [one for one in declared if not one.get("defer_loading")]:
            fixed[-1] |= _BREAKPOINT
        self._digest = digest(model, declared, self._system, self.features)
        options = {
            "model": model,
            "max_tokens": agent.max_tokens,
            "stream": True,
            "tools": declared,
            "thinking": _thinking(agent, model),
            "output_config": _output_config(agent),
            "context_management": dict(agent.context_management or {}),
            **_BREAKPOINT,
        }
        self._options = {name: msgspec.Raw(msgspec.json.encode(value)) for name, value in options.items() if value}

    def request(self, entries: Sequence[Entry], extra_system: str | None, deleted_files: Sequence[str] = ()) -> Request:
        definition = digest(self._digest, extra_system) if extra_system else self._digest
        if deleted_files:  # A note stands where they were, and earlier thinking is bound to what stood there.
            definition = digest(definition, sorted(set(deleted_files)))
        messages = build_messages(entries, definition, self.features)
        body: dict[str, Any] = {**self._options, "messages": messages}
        if system := self._system + ([{"type": "text", "text": extra_system}] if extra_system else []):
            body["system"] = system
        if container := _container(entries):
            body["container"] = container
        encoded = msgspec.json.encode(body)
        media = [size for message in messages if message["role"] == "user" for size in _media(message["content"])]
        text_bytes = len(encoded) - sum(size for size, _ in media)
        return Request(encoded, round(text_bytes / _BYTES_PER_TOKEN) + sum(tokens for _, tokens in media), definition)

    def info(self, prices: Prices, *, scripted: bool) -> AgentInfo:
        agent = self.agent
        return AgentInfo(
            name=agent.name,
            description=agent.description,
            model=self.model,
            tools=[ToolInfo(name, bool(tool.confirm), tool.client) for name, tool in sorted(self.tools.items())],
            output_schema=agent.output.model_json_schema() if agent.output else None,
            allow_system=agent.allow_system,
            disconnect_grace=agent.disconnect_grace,
            least_reservation=prices.worst_case(self.model, 0, agent.max_tokens),
            scripted=scripted,
        )


def _name(declared: Block) -> str:
    return str(declared.get("name", declared.get("type")))


def _thinking(agent: Agent, model: str) -> Block | None:
    if not _WITHOUT_ADAPTIVE_THINKING.search(model):
        return {"type": "adaptive", "display": "summarized"} if agent.show_thinking else {"type": "adaptive"}
    if agent.effort and "opus-4-5" not in model:
        raise ValueError(f"{model} does not take effort")
    return None


def _output_config(agent: Agent) -> Block:
    config: Block = {"effort": agent.effort} if agent.effort else {}
    if agent.output:
        config["format"] = {"type": "json_schema", "schema": output_schema(agent.output)}
    return config


def _container(entries: Sequence[Entry]) -> str | None:
    """Where code that the model started in this run is waiting for tool results."""
    for entry in reversed(entries):
        if entry.run != entries[-1].run:
            break
        if isinstance(entry, Answer) and entry.container:
            return entry.container
    return None


def _media(blocks: list[Block]) -> Iterator[tuple[int, int]]:
    """The bytes and the likely tokens of each image and PDF, whose size says little about its tokens."""
    for block in blocks:
        match block:
            case {"type": "text"}:
                pass
            case {"type": "image", "source": source}:
                yield len(source.get("data", "")), _IMAGE_TOKENS
            case {"type": "document", "source": {"type": "base64", "data": data}}:
                yield len(data), _IMAGE_TOKENS + len(data) // _PDF_BYTES_PER_TOKEN
            case {"type": "document", "source": {"type": "url"}}:
                yield 0, _LINKED_DOCUMENT_TOKENS
            case {"type": "tool_result", "content": list(content)}:
                yield from _media(content)
