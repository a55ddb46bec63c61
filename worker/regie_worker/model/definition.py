"""An agent made ready to serve: its tools gathered, its definition checked, its requests built."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from regie import Agent, Tool
from regie.hooks import overridden
from regie.live.fleet import AgentInfo
from regie.live.records import NANO
from regie.model_names import ModelName
from regie.wire.digests import digest
from regie.wire.history import Block, Entry
from regie.wire.views import ToolInfo
from regie_worker.model import sizes
from regie_worker.model.capabilities import COMPACT, Capabilities
from regie_worker.model.output import output_schema
from regie_worker.model.prices import Prices
from regie_worker.model.prompt import ApiMessage, build_messages, current_container
from regie_worker.tools.memory.commands import MEMORY

_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_CACHE_LOOKS_BACK = 20
"""Blocks. From a breakpoint the API finds no earlier prefix than that."""
_USUAL_MAX_TOKENS, _LEAST_MAX_TOKENS = 32_000, 8192
_COMPACT_BETA, _EDITING_BETA = "compact-2026-01-12", "context-management-2025-06-27"
_COMPACT_AT, _LEAST_COMPACT_AT = 150_000, 50_000


class Request(NamedTuple):
    fields_json: bytes
    """Its body, less `max_tokens`, which the budget has a say in."""
    headers: dict[str, str]
    messages: list[ApiMessage]
    entries: Sequence[Entry]
    """The entries that its messages were built from, and whose very blocks they hold."""
    definition: str

    @property
    def user_blocks(self) -> list[Block]:
        return [block for message in self.messages if message["role"] == "user" for block in message["content"]]

    @property
    def prompt_tokens(self) -> int:
        """A guess by its size alone."""
        return sizes.tokens(self.user_blocks, len(self.fields_json))

    def body(self, max_tokens: int) -> bytes:
        return b'{"max_tokens":%d,' % max_tokens + memoryview(self.fields_json)[1:]


class Definition:
    def __init__(
        self,
        agent: Agent,
        model: str,
        capabilities: Capabilities,
        tools: Sequence[Tool[..., Any]],
        state: Any = None,
        instructions: Sequence[str] = (),
        *,
        system: str | None = None,
    ) -> None:
        """Raises ValueError for an agent that the model would refuse. `system` is what its function returned."""
        if problem := _problem(agent, model, capabilities):
            raise ValueError(problem)
        name = ModelName.of(model)
        self.agent, self.model, self.state = agent, str(name), state
        self.context_window, self.platform = capabilities.context_window, capabilities.platform
        self._capabilities, self._instructions, self._chosen_system = capabilities, instructions, system
        system = agent.system if isinstance(agent.system, str) else system or ""
        if agent.memory and MEMORY not in tools:
            tools = [*tools, MEMORY]
        self.tools = {tool.name: tool for tool in tools}
        self.features = digest(sorted(one["type"] for one in agent.server_tools), sorted(agent.betas))
        if name.cloud:  # A container, or an encrypted result, means nothing to another provider.
            self.features = digest(self.features, name.cloud)
        usual = min(_USUAL_MAX_TOKENS, capabilities.max_tokens or _USUAL_MAX_TOKENS, self.context_window // 2)
        self.max_tokens = agent.max_tokens or usual
        self._edits = list((agent.context_management or {}).get("edits", ()))
        self._compacts_by_itself = any(edit.get("type") == COMPACT for edit in self._edits)
        self._compact_at = min(_COMPACT_AT, self.context_window * 3 // 4)
        self.adds_compaction = (
            agent.compact and capabilities.compaction and self._compact_at >= _LEAST_COMPACT_AT
        ) and not self._compacts_by_itself

        # The cache matches a prefix of tools, system and messages, so the first two are fixed and in order.
        declared: list[Block] = [dict(one) for one in agent.server_tools]
        declared += [tool.declaration for tool in tools]
        declared.sort(key=_name)
        if twice := [a for a, b in pairwise(declared) if _name(a) == _name(b)]:
            raise ValueError(f"it has two tools named {_name(twice[0])!r}")
        self.tool_names = [_name(one) for one in declared]
        self._system: list[Block] = [{"type": "text", "text": text} for text in (system, *instructions) if text.strip()]
        if fixed := self._system or [one for one in declared if not one.get("defer_loading")]:
            fixed[-1] |= _BREAKPOINT
        self._digest = digest(self.model, declared, self._system, self.features)
        options = {
            "model": name.id,
            "stream": True,
            "tools": declared,
            "thinking": _thinking(agent) if capabilities.adaptive_thinking else None,
            "output_config": _output_config(agent),
            **_BREAKPOINT,
        }
        self._options = {name: msgspec.Raw(msgspec.json.encode(value)) for name, value in options.items() if value}

    def on(
        self, model: str, can: Capabilities, *, system: str | None = None, without: Sequence[str] = ()
    ) -> "Definition":
        """The same agent on that model, and maybe with another system text and fewer tools."""
        tools = [tool for tool in self.tools.values() if tool.name not in without]
        return Definition(
            self.agent, model, can, tools, self.state, self._instructions, system=system or self._chosen_system
        )

    def with_tools(self, more: Sequence[Tool[..., Any]]) -> "Definition":
        can, tools = self._capabilities, [*self.tools.values(), *more]
        wider = Definition(
            self.agent, self.model, can, tools, self.state, self._instructions, system=self._chosen_system
        )
        if "thinking" not in self._options:
            wider.give_up_thinking()
        return wider

    @property
    def compacts(self) -> bool:
        """Whether the API summarises a thread that grows long."""
        return self.adds_compaction or self._compacts_by_itself

    @property
    def least_max_tokens(self) -> int:
        """How far a budget that is nearly spent may lower `max_tokens`. An author's own figure stands."""
        return self.agent.max_tokens or min(self.max_tokens, _LEAST_MAX_TOKENS)

    def give_up_thinking(self) -> bool:
        """For a model that turns out to lack it. Returns whether it was still asked for."""
        return self._options.pop("thinking", None) is not None

    def request(
        self,
        entries: Sequence[Entry],
        *,
        system: str | None = None,
        deleted_files: Sequence[str] = (),
        tools_off: bool = False,
    ) -> Request:
        """The request for the next model call. `system` is the caller's own system text."""
        definition = digest(self._digest, system) if system else self._digest
        if deleted_files:  # A note stands where they were, and earlier thinking is bound to what stood there.
            definition = digest(definition, sorted(set(deleted_files)))
        messages = build_messages(entries, definition, self.features, compacts=self.compacts)
        container = current_container(entries, self.features)
        edits, betas = self._edits, list(self.agent.betas)
        if self.adds_compaction:
            edits = [*edits, {"type": COMPACT, "trigger": {"type": "input_tokens", "value": self._compact_at}}]
            betas += [] if _COMPACT_BETA in betas else [_COMPACT_BETA]
        varying = {
            "system": self._system + ([{"type": "text", "text": system}] if system else []),
            "container": container and container.container,
            "context_management": edits and {**(self.agent.context_management or {}), "edits": edits},
            "tool_choice": tools_off and "tools" in self._options and {"type": "none"},
            "messages": _with_breakpoint(messages),
        }
        encoded = msgspec.json.encode(self._options | {name: value for name, value in varying.items() if value})
        headers = {"anthropic-beta": ",".join(betas)} if betas else {}
        return Request(encoded, headers, messages, entries, definition)

    def info(self, prices: Prices, *, scripted: bool) -> AgentInfo:
        agent = self.agent
        least = (
            1 if callable(agent.model) else prices.worst_case(self.model, 0, self.least_max_tokens, agent.server_tools)
        )
        return AgentInfo(
            name=agent.name,
            description=agent.description,
            model=self.model,
            tools=[ToolInfo(name, bool(tool.confirm), tool.client) for name, tool in sorted(self.tools.items())],
            output_schema=agent.output.model_json_schema() if agent.output else None,
            allow_system=agent.allow_system,
            disconnect_grace=agent.disconnect_grace,
            least_reservation=min(least, round((agent.max_cost_usd or 1e6) * NANO)),
            scripted=scripted,
            public=agent.public,
            frontend=agent.frontend,
            screens_input=any(overridden(hooks, "on_input") for hooks in agent.hooks),
            tells_pause=any(overridden(hooks, "on_pause") for hooks in agent.hooks),
            tells_end=any(overridden(hooks, "on_end") for hooks in agent.hooks),
        )


def _problem(agent: Agent, model: str, can: Capabilities) -> str | None:
    features = [*(one["type"] for one in agent.server_tools), *agent.betas]
    if lacked := [feature for feature in features if not can.platform.has(feature)]:
        return f"{ModelName.of(model).cloud.title()} lacks {', '.join(lacked)}, so {model} cannot serve it"
    if agent.effort and agent.effort not in can.efforts:
        return f"{model} does not take effort={agent.effort!r}" + (
            f", only {', '.join(can.efforts)}" if can.efforts else ""
        )
    if agent.max_tokens and can.max_tokens and agent.max_tokens > can.max_tokens:
        return f"max_tokens may be {can.max_tokens} at most on {model}"
    if agent.max_tokens and agent.max_tokens >= can.context_window:
        return f"max_tokens leaves no room in the context window of {model}"
    if agent.output and not can.structured_outputs:
        return f"{model} has no structured output"
    for edit in (agent.context_management or {}).get("edits", ()):
        beta = _COMPACT_BETA if str(edit.get("type")).startswith("compact") else _EDITING_BETA
        family = beta.partition("-2")[0]
        if not any(given.startswith(family) for given in agent.betas):
            return f"context_management with {edit.get('type')} needs betas=[{beta!r}]"
    return None


def _name(declared: Block) -> str:
    return str(declared.get("name", declared.get("type")))


def _thinking(agent: Agent) -> Block:
    return {"type": "adaptive", "display": "summarized"} if agent.show_thinking else {"type": "adaptive"}


def _output_config(agent: Agent) -> Block:
    config: Block = {"effort": agent.effort} if agent.effort else {}
    if agent.output:
        config["format"] = {"type": "json_schema", "schema": output_schema(agent.output)}
    return config


def _with_breakpoint(messages: list[ApiMessage]) -> list[ApiMessage]:
    """The messages with a breakpoint where the last request ended, if that is too far back for the cache to find."""
    back = 2 if messages[-1]["role"] == "assistant" else 3
    if len(messages) < back or sum(len(one["content"]) for one in messages[1 - back :]) < _CACHE_LOOKS_BACK:
        return messages
    *before, last = messages[-back]["content"]
    return [*messages[:-back], {"role": "user", "content": [*before, last | _BREAKPOINT]}, *messages[1 - back :]]
