"""An agent under test: the real gateway and worker in this process, a store of their own, and a scripted model."""

import asyncio
import dataclasses
import json
import secrets
import sys
import tempfile
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

import structlog
from pydantic_settings import PydanticBaseSettingsSource
from structlog.typing import EventDict, WrappedLogger

from regie import Agent, client
from regie.client import Client, Decision, Event, Input, PendingCall, RunOptions, RunView, ToolUse
from regie.live import fleet
from regie.live.records import Limits
from regie.runtime import event_loop, launch
from regie.runtime.local_redis import LocalRedis
from regie.settings import HOUR, Settings
from regie.store import Store, credentials, tenants
from regie.testing.model import ModelRequest, Responder, ScriptedModel
from regie.testing.script import Refuse, Reply
from regie.wire.reasons import Reason

T = TypeVar("T")

_TENANT = "test"
_TIME_TO_STOP = 30
_UNLIMITED = 1_000_000
_SETTINGS: dict[str, Any] = {
    "retry_base_seconds": 0.001,
    "daily_budget_usd": _UNLIMITED,
    "lease_seconds": HOUR,  # A tool may stand at a breakpoint.
}
_LIFESPAN: Any = object()
_TOOL_FAILED, _RUN_FAILED = "tool failed", "unexpected error"


class _GivenSettings(Settings):
    """Deaf to the environment."""

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, _: type[Settings], /, init_settings: PydanticBaseSettingsSource, **__: object
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


class Harness:
    """Serves `agent` for the length of a `with` block.

    `state` takes the place of what its lifespan would yield. An exception in a tool is raised again in the test,
    unless `raise_tool_errors` is off. `settings` are those of the server, such as `model_retries=0`.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        state: Any = _LIFESPAN,
        raise_tool_errors: bool = True,
        timeout: float | None = 30,
        **settings: Any,
    ) -> None:
        if not isinstance(agent, Agent):
            raise TypeError(f"A Harness takes an Agent, not {type(agent).__name__}.")
        self._agent = agent if state is _LIFESPAN else dataclasses.replace(agent, lifespan=lambda: nullcontext(state))
        self._raise_tool_errors, self._timeout, self._settings = raise_tool_errors, timeout, _SETTINGS | settings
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
            processors = structlog.get_config()["processors"]
            processors.insert(0, self._overhear)
            stack.callback(processors.remove, self._overhear)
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
        lasting = {name: options.get(name) for name in ("thread_id", "system", "metadata")}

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
        return Outcome(view, events, requests + self.model.requests[known:], self, asked_as)

    def _complain(self, run: RunView, requests: list[ModelRequest]) -> None:
        __tracebackhide__ = True
        failures, self._failures = self._failures, []
        if failures:
            raise failures[0]
        # A refusal that the run recovered from is no fault, and nor is a script with no second try at the output.
        is_excused = not run.error or run.error.reason == Reason.INVALID_OUTPUT
        for number, request in enumerate(requests, 1):
            if request.refusal and not is_excused:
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

    def _overhear(self, _: WrappedLogger, __: str, line: EventDict) -> EventDict:
        """The worker tells of an exception in the author's code only in its log."""
        event = line.get("event")
        if threading.current_thread() is not self._thread or event not in (_TOOL_FAILED, _RUN_FAILED):
            return line
        error = line["exc_info"] if isinstance(line["exc_info"], BaseException) else sys.exception()
        assert error
        if event == _TOOL_FAILED:
            error.add_note(
                f"Raised by the tool {line['tool']!r}. If the test means that, pass raise_tool_errors=False."
            )
            self.tool_errors.append(error)
        if event == _RUN_FAILED or self._raise_tool_errors:
            self._failures.append(error)
        raise structlog.DropEvent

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
            worker = launch.worker(
                settings, [self._agent], max_runs=100, drain_seconds=0, scripted_model_url=self.model.url
            )
            async with asyncio.TaskGroup() as group:
                group.create_task(_until_stopped(worker, stop))
                group.create_task(_until_stopped(gateway, stop))
                self.key = await _open_for_business(settings)
                async with Client(self.url, self.key) as self._backend:
                    ready.set_result(lambda: self._loop.call_soon_threadsafe(stop.set))
                    await stop.wait()


async def _until_stopped(service: launch.Service, stop: asyncio.Event) -> None:
    await service(stop)


async def _open_for_business(settings: Settings) -> str:
    """The key of a tenant with no limits to speak of, once the worker has published its agent."""
    async with Store(settings) as store:
        while not await fleet.agents(store.live):
            await asyncio.sleep(0.005)
        await tenants.set_limits(store, _TENANT, dict.fromkeys(Limits.__struct_fields__, _UNLIMITED))
        return await credentials.create_key(store, _TENANT)


@dataclass(frozen=True)
class Outcome:
    """A run that has ended or paused. `events` and `requests` go back to its start."""

    run: RunView
    events: list[Event] = field(repr=False)
    requests: list[ModelRequest] = field(repr=False)
    _harness: Harness = field(repr=False)
    _asked_as: dict[str, Any] = field(repr=False)

    @property
    def status(self) -> client.Status:
        return self.run.status

    @property
    def text(self) -> str:
        return self.run.text

    @property
    def output(self) -> Any:
        """An instance of the agent's `output` model, or None."""
        model = self._harness._agent.output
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
        told = {block["tool_use_id"]: block["content"] for request in self.requests for block in request.tool_results}
        return [told[call.id] for call in self.calls if call.id in told]

    def approve(self) -> "Outcome":
        """Approve every pending call."""
        __tracebackhide__ = True
        return self.confirm(*map(client.approve, self.pending))

    def deny(self, reason: str | None = None) -> "Outcome":
        """Deny every pending call."""
        __tracebackhide__ = True
        return self.confirm(*(client.deny(call, reason) for call in self.pending))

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
