"""`regie check`: sends each agent's real definition to the model, and reports what came back. No tool runs."""

import asyncio
import base64
import io
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field

from regie import Agent
from regie.live.records import NANO, Tokens
from regie.settings import Settings
from regie.wire import jsontext
from regie.wire.history import PAUSED, Answer, Block, Entry, Question, Returned, text_block
from regie_worker.model.definition import Definition
from regie_worker.model.estimates import Estimator
from regie_worker.model.failures import ModelError
from regie_worker.model.message import MessageBuilder
from regie_worker.model.prices import Prices
from regie_worker.model.provider import Provider
from regie_worker.model.providers import Providers
from regie_worker.model.served import with_fallbacks
from regie_worker.startup import prepare

Say = Callable[[str], None]

_MAX_TOKENS, _MOST_CALLS_A_STEP = 2048, 3
_MCP_SECONDS = 20
_NOT_RUN = "This is a connection test, so the tool did not run. Do not call it again: answer briefly."


@dataclass
class Conversation:
    """One agent's test thread."""

    definition: Definition
    provider: Provider
    estimator: Estimator
    prices: Prices
    say: Say
    entries: list[Entry] = field(default_factory=list)
    bills: list[Tokens] = field(default_factory=list)

    async def step(self, name: str, content: list[Block]) -> bool:
        """Ask, and answer the model's calls until it is done. Returns whether a run would have worked."""
        before, calls = len(self.entries), []
        self.entries.append(Question(name, content))
        try:
            for number in range(_MOST_CALLS_A_STEP):
                answer = await self._call(name, tools_off=number == _MOST_CALLS_A_STEP - 1)
                uses = [
                    block
                    for block in answer.content
                    if block["type"] == "tool_use" and answer.stop_reason == "tool_use"
                ]
                self.entries += [answer, *(Returned(name, use["id"], _NOT_RUN) for use in uses)]
                calls += [use["name"] for use in uses]
                if not uses and answer.stop_reason not in PAUSED:
                    break
        except ModelError as error:
            del self.entries[before:]
            facts = ", ".join(f"{name} {fact}" for name, fact in error.facts().items() if fact)
            self.say(f"  FAILED  {name}: {facts}: {error.text}")
            return False
        if fault := _fault(answer, self.definition.agent):
            del self.entries[before:]
            self.say(f"  FAILED  {name}: {fault}")
            return False
        called = (
            f", after calling {', '.join(calls)}" if calls else ", with no tool call" if name == "tool loop" else ""
        )
        self.say(f"  ok      {name}: {answer.stop_reason}{called}")
        return True

    async def _call(self, run: str, *, tools_off: bool) -> Answer:
        definition, message = self.definition, MessageBuilder(lambda _: None, lambda *_: None, lambda _: None)
        request = definition.request(self.entries, tools_off=tools_off)
        estimate = sum(await self.estimator.prompt(request, definition.model))
        await self.provider.stream(request.body(min(definition.max_tokens, _MAX_TOKENS)), request.headers, message.feed)
        message.end()
        self.bills.append(bill := self.prices.bill(definition.model, message.usage))
        read, written = bill.cache_read_input_tokens, bill.cache_creation_input_tokens
        prompt = bill.input_tokens + read + written
        self.say(
            f"          call {len(self.bills)}: prompt estimated at {estimate:,} tokens, "
            f"reported as {prompt:,}{' (ABOVE the estimate)' if prompt > estimate else ''}; "
            f"cache read {read:,}, written {written:,}; output {bill.output_tokens:,}; ${bill.cost / NANO:.4f}"
        )
        return Answer(
            run,
            message.content,
            message.stop_reason,
            request.definition,
            definition.features,
            [],
            message.container,
            tokens=message.context_tokens,
        )


async def check(settings: Settings, agents: Sequence[Agent], say: Say) -> bool:
    """Returns whether every step of every agent worked."""
    providers = Providers(slots=1, stall_timeout=settings.stall_timeout + 180, scripted_model_url=None)
    prices, worked, spent = Prices(settings.prices), True, 0
    async with aclosing(providers), AsyncExitStack() as stack:
        say("This calls the model a few times for each agent, which costs a few cents each, or more for a long prompt.")
        say("No tool runs. Ctrl-C stops it.")
        for own, whole in await prepare(agents, settings.model, prices, providers, stack):
            try:
                first = await asyncio.wait_for(whole, _MCP_SECONDS)
            except TimeoutError:
                say(f"\n{own.agent.name}: FAILED, because its MCP servers do not answer.")
                worked = False
                continue
            for definition in await with_fallbacks(first, prices, providers):
                conversation = Conversation(
                    definition, providers.of(definition.model), Estimator(providers), prices, say
                )
                worked &= await _converse(conversation)
                spent += sum(bill.cost for bill in conversation.bills)
    say(f"\n{'Everything worked' if worked else 'Something FAILED'}. It cost ${spent / NANO:.4f}.")
    return worked


async def _converse(conversation: Conversation) -> bool:
    definition, say = conversation.definition, conversation.say
    long_threads = "compacted by the API" if definition.compacts else "trimmed"
    say(f"\n{definition.agent.name}: {definition.model}")
    say(f"  max_tokens is {definition.max_tokens:,}, and long threads are {long_threads}.")
    if tool := next(iter(definition.tools), None):
        first = (
            "tool loop",
            [text_block(f"This is a connection test. Call the tool {tool} once, with made-up arguments.")],
        )
    else:
        first = "first turn", [text_block("This is a connection test. Answer briefly.")]
    steps = (
        first,
        ("image", [await asyncio.to_thread(_red_square), text_block("What colour is this image? Answer briefly.")]),
        ("second turn", [text_block("Thank you. Say goodbye, briefly.")]),
    )
    worked = all([await conversation.step(*step) for step in steps])
    if read := sum(bill.cache_read_input_tokens for bill in conversation.bills):
        say(f"  The cache served {read:,} tokens.")
    elif conversation.bills:
        say("  The cache served nothing. That is usual for a prompt under the model's minimum, such as 1,024 tokens.")
    return worked


def _fault(answer: Answer, agent: Agent) -> str | None:
    """What is wrong with an answer that the API gave. No validator runs, since a test gives the model no real data."""
    if answer.stop_reason in ("refusal", "schema_enforcement_failed"):
        return f"the answer ended with {answer.stop_reason}"
    texts = [block["text"] for block in answer.content if block["type"] == "text" and block["text"].strip()]
    if agent.output and answer.stop_reason == "end_turn":
        try:
            jsontext.loads("".join(texts[-1:]))
        except ValueError:
            return "the output is not JSON, so the provider does not keep to the schema"
    return None


def _red_square() -> Block:
    from PIL import Image

    Image.new("RGB", (64, 64), "red").save(file := io.BytesIO(), "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
