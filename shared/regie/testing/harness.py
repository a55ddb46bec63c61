"""Agents under test: the real gateway and worker in this process, a store of their own, and a scripted model."""

import asyncio
import dataclasses
import json
import secrets
import tempfile
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

from pydantic_settings import PydanticBaseSettingsSource

from regie import Agent, Context, Hooks, client
from regie.client import Client, Decision, Event, Input, PendingCall, RunOptions, RunView, ToolUse
from regie.live import fleet
from regie.live.records import Limits, Owner
from regie.runtime import event_loop, launch
from regie.runtime.local_redis import LocalRedis
from regie.settings import HOUR, Settings
from regie.store import Store, content, credentials, tenants, threads
from regie.testing.model import NO_REPLY, ModelRequest, Responder, ScriptedModel
from regie.testing.script import Refuse, Reply
from regie.wire.history import Returned, of_kind
from regie.wire.reasons import Reason

T = TypeVar("T")

_TENANT = "test"
_TIME_TO_STOP = 30
_UNLIMITED = 1_000_000
_SETTINGS: dict[str, Any] = {"lease_seconds": HOUR}  # A tool may stand at a breakpoint.
_SCRIPTED: dict[str, Any] = {"retry_base_seconds": 0.001, "daily_budget_usd": _UNLIMITED}
_REAL: dict[str, Any] = {"daily_budget_usd": 10}
_SCRIPTED_TIMEOUT, _REAL_TIMEOUT = 30, 600
_USUAL: Any = object()


class _GivenSettings(Settings):
    """Deaf to the environment."""

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, _: type[Settings], /, init_settings: PydanticBaseSettingsSource, **__: object
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


class _Witness(Hooks):
    """Passes on each exception in an agent's own code, with the tool that raised it."""

    def __init__(self, tell: Callable[[BaseException, str | None], None]) -> None:
        self._tell = tell

    async def on_error(self, error: BaseException, ctx: Context) -> None:
        self._tell(error, ctx.tool)


class Harness:
    """Serves the agents and their sub-agents for the length of a `with` block.

    `state` takes the place of what their lifespans would yield. An exception in a tool is raised again in the test,
    unless `raise_tool_errors` is off. With `real_model`, the model's provider is called, and bills for it.
    `settings` are those of the server, such as `model_retries=0`.
    """

    def __init__(
        self,
        agent: Agent,
        *others: Agent,
        state: Any = _USUAL,
        raise_tool_errors: bool = True,
        real_model: bool = False,
        timeout: float | None = _USUAL,
        **settings: Any,
    ) -> None:
        given = list(dict.fromkeys(map(_checked, (agent, *others))))
        self._state, self._raise_tool_errors, self._is_real = state, raise_tool_errors, real_model
        self._timeout = (_REAL_TIMEOUT if real_model else _SCRIPTED_TIMEOUT) if timeout is _USUAL else timeout
        self._copies: dict[Agent, Agent] = {}
        self._agents = [self._copy(one) for one in given]
        if not any(one.public for one in given):  # A specialist, tested on its own.
            self._agents[0] = dataclasses.replace(self._agents[0], public=True)
        first = next(one.name for one in self._agents if one.public)
        self._settings = _SETTINGS | (_REAL if real_model else _SCRIPTED) | {"default_agent": first} | settings
        self._failures: list[BaseException] = []
        self.tool_errors: list[BaseException] = []
        """What tools have raised, other than `ToolError`."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="regie-")))
            redis = LocalRedis(folder, folder / "redis.sock", "--hz", "100")  # It looks for SIGTERM once a tick.
            given: dict[str, Any] = {
                **self._settings,
                "redis_url": redis.url,
                "database_url": f"sqlite:///{folder}/regie.db",
            }
            settings = _GivenSettings(**given)
            redis.start()
            stack.callback(redis.stop)
            self.model = stack.enter_context(ScriptedModel())

            ready: Future[Callable[[], object]] = Future()
            self._thread = threading.Thread(target=self._live, args=[settings, ready], name="regie", daemon=True)
            self._thread.start()
            stop = ready.result()
            stack.callback(self._thread.join, _TIME_TO_STOP)
            stack.callback(stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def script(self, *replies: Reply | Responder) -> None:
        """What the model answers to its next requests, one reply each."""
        if self._is_real:
            raise TypeError("A Harness with real_model=True takes no script.")
        self.model.script(*(self._guarded(reply) if callable(reply) else reply for reply in replies))

    def ask(
        self,
        input: Input,
        *,
        user: str | None = None,
        **options: Unpack[RunOptions],
    ) -> "Outcome":
        """Send a message, by default on a new thread, and wait until the run ends or pauses."""
        __tracebackhide__ = True
        claims = options.pop("claims", None)
        user = user or ("test-user" if claims else None)
        options.setdefault("thread_id", f"thread-{secrets.token_hex(4)}")
        lasting = {name: options.get(name) for name in ("agent", "thread_id", "system", "metadata")}

        async def start(stack: AsyncExitStack) -> client.Run:
            key = await self._backend.create_token(user, claims=claims) if user else self.key
            return await (await stack.enter_async_context(Client(self.url, key))).start(input, **options)

        return self._settle(start, {"user": user, "claims": claims, **lasting}, [], [])

    def _settle(
        self,
        begin: Callable[[AsyncExitStack], Awaitable[client.Run]],
        asked_as: dict[str, Any],
        events: list[Event],
        requests: list[ModelRequest],
    ) -> "Outcome":
        """Follow a run to its end or next pause. `events` and `requests` are those that it had before."""
        __tracebackhide__ = True
        events, known = list(events), len(self.model.requests)

        async def follow() -> RunView:
            async with AsyncExitStack() as stack:
                run = await begin(stack)
                async for event in run:
                    events.append(event)
                return await self._backend.get_run(run.id)

        try:
            view = self._wait(follow())
        except TimeoutError:
            last = events[-1] if events else None
            raise AssertionError(f"The run has not ended in {self._timeout} s. Its last event was {last}.") from None
        self._complain(view, self.model.requests[known:])
        requests = requests + self.model.requests[known:]
        told = {block["tool_use_id"]: block["content"] for request in requests for block in request.tool_results}
        if self._is_real:
            told = self._wait(self._results(view))
        return Outcome(view, events, requests, self, asked_as, told)

    async def _results(self, run: RunView) -> dict[str, Any]:
        """By call, from the run's thread, since the requests to a real model are not seen."""
        owner = Owner(_TENANT, run.user)
        entries = await threads.history(self._store, owner.name(run.thread_id)) if run.thread_id else []
        entries = await content.expand(self._store.db, owner.id, [one for one in entries if one.run == run.id])
        return {result.id: result.content for result in of_kind(Returned, entries)}

    def _complain(self, run: RunView, requests: list[ModelRequest]) -> None:
        __tracebackhide__ = True
        failures, self._failures = self._failures, []
        if failures:
            raise failures[0]
        if run.error and run.error.reason == Reason.INVALID_OUTPUT:  # A script needs no second try at the output.
            return
        for number, request in enumerate(requests, 1):
            # A refusal that the run recovered from is no fault, unless a sub-agent's script ran out.
            if request.refusal and (run.error or request.refusal.startswith(NO_REPLY)):
                raise AssertionError(
                    f"The scripted model refused request {number}: {request.refusal}. Each model call takes one "
                    "reply from Harness.script, and the model is called again after tools have run.\n"
                    f"The request's last message: {str(request.messages[-1:])[1:-1][:1000]}"
                )

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result(self._timeout)
        finally:
            future.cancel()

    def _guarded(self, responder: Responder) -> Responder:
        def respond(request: ModelRequest) -> Reply:
            try:
                return responder(request)
            except BaseException as error:  # pytest's own failures are not Exceptions.
                self._failures.append(error)
                return Refuse(400, "invalid_request_error")

        return respond

    def _copy(self, agent: Agent) -> Agent:
        """The agent as it is served here, with copies of its sub-agents. The author's own stays as it is."""
        if agent not in self._copies:
            self._copies[agent] = dataclasses.replace(
                agent,
                tools=[dataclasses.replace(t, agent=self._copy(t.agent)) if t.agent else t for t in agent.tools],
                hooks=[_Witness(self._note_error), *agent.hooks],
                lifespan=agent.lifespan if self._state is _USUAL else lambda: nullcontext(self._state),
            )
        return self._copies[agent]

    def _note_error(self, error: BaseException, tool: str | None) -> None:
        if tool:
            error.add_note(f"Raised by the tool {tool!r}. If the test means that, pass raise_tool_errors=False.")
            self.tool_errors.append(error)
        if self._raise_tool_errors or not tool:
            self._failures.append(error)

    def _live(self, settings: Settings, ready: "Future[Callable[[], object]]") -> None:
        try:
            event_loop.run(self._serve(settings, ready))
        except BaseException as error:
            if ready.done():
                raise
            ready.set_exception(error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error)

    async def _serve(self, settings: Settings, ready: "Future[Callable[[], object]]") -> None:
        self._loop, stop = asyncio.get_running_loop(), asyncio.Event()
        with launch.listen("127.0.0.1", 0) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            gateway = launch.gateway(settings, listener, drain_seconds=0)
            model_url = None if self._is_real else self.model.url
            worker = launch.worker(settings, self._agents, max_runs=100, drain_seconds=0, scripted_model_url=model_url)
            async with Store(settings) as self._store, asyncio.TaskGroup() as group:
                group.create_task(_until_stopped(worker, stop))
                group.create_task(_until_stopped(gateway, stop))
                self.key = await _open_for_business(self._store, len(self._copies))
                async with Client(self.url, self.key) as self._backend:
                    ready.set_result(lambda: self._loop.call_soon_threadsafe(stop.set))
                    await stop.wait()


async def _until_stopped(service: launch.Service, stop: asyncio.Event) -> None:
    await service(stop)


async def _open_for_business(store: Store, agents: int) -> str:
    """The key of a tenant with no limits to speak of, once the worker has published so many agents."""
    while len(await fleet.agents(store.live)) < agents:
        await asyncio.sleep(0.005)
    await tenants.set_limits(store, _TENANT, dict.fromkeys(Limits.__struct_fields__, _UNLIMITED))
    return await credentials.create_key(store, _TENANT)


def _checked(agent: object) -> Agent:
    if not isinstance(agent, Agent):
        raise TypeError(f"A Harness takes an Agent, not {type(agent).__name__}.")
    return agent


@dataclass(frozen=True)
class Outcome:
    """A run that has ended or paused. `events` and `requests` go back to its start."""

    run: RunView
    events: list[Event] = field(repr=False)
    requests: list[ModelRequest] = field(repr=False)
    _harness: Harness = field(repr=False)
    _asked_as: dict[str, Any] = field(repr=False)
    _told: dict[str, Any] = field(repr=False)

    @property
    def status(self) -> client.Status:
        return self.run.status

    @property
    def text(self) -> str:
        return self.run.text

    @property
    def output(self) -> Any:
        """An instance of the agent's `output` model, or None."""
        model = next(agent.output for agent in self._harness._copies if agent.name.lower() == self.run.agent.lower())
        return model.model_validate_json(json.dumps(self.run.output)) if model and self.run.output is not None else None

    @property
    def error(self) -> str | None:
        """The reason why it failed."""
        return self.run.error.reason if self.run.error else None

    @property
    def pending(self) -> list[PendingCall]:
        return self.run.pending

    @property
    def calls(self) -> list[ToolUse]:
        return [event for event in self.events if isinstance(event, ToolUse)]

    @property
    def results(self) -> list[Any]:
        """What the model was told of each call, in order, whether or not the caller may see it."""
        return [self._told[call.id] for call in self.calls if call.id in self._told]

    def approve(
        self, *, input: dict[str, Any] | None = None, by: str | None = None, reason: str | None = None
    ) -> "Outcome":
        """Approve every pending call, with `input` in the place of its arguments."""
        __tracebackhide__ = True
        return self.confirm(*(client.approve(call, input=input, by=by, reason=reason) for call in self.pending))

    def deny(self, reason: str | None = None, *, by: str | None = None) -> "Outcome":
        """Deny every pending call."""
        __tracebackhide__ = True
        return self.confirm(*(client.deny(call, reason, by=by) for call in self.pending))

    def supply(self, result: object) -> "Outcome":
        """Give the pending client tool its result."""
        __tracebackhide__ = True
        return self.confirm(*(client.supply(call, result) for call in self.pending))

    def confirm(self, *decisions: Decision) -> "Outcome":
        """Answer each pending call in its own way, as the backend."""
        __tracebackhide__ = True
        if not self.pending:
            raise AssertionError(f"No call is pending: the run is {self.status}, after the calls {self.calls}.")
        harness, events = self._harness, self.events[:-1]
        return harness._settle(
            lambda _: harness._backend.confirm(self.run.id, *decisions), self._asked_as, events, self.requests
        )

    def reply(self, input: Input) -> "Outcome":
        """The same user's next message on this thread."""
        __tracebackhide__ = True
        return self._harness.ask(input, **self._asked_as)
