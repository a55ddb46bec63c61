"""Users who chat, steer, approve, hang up, come back, cancel and walk away, through whichever gateway answers."""

import itertools
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import httpx2

from regie.errors import UnreachableError
from regie.runtime.retry import OUTAGES
from tests.chaos.model import question
from tests.support.api import Api, Stream, text_of
from tests.support.schedules import FAR_OFF, make_due

HABITS = {"stays": 8, "reconnects": 6, "background": 2, "cancels": 2, "walks away": 1}
HABITS |= {"is supervised": 1, "approves and leaves": 1, "is rate-limited": 0.5, "steers": 3}
UNWATCHED = ("background", "is rate-limited", "poisons", "steers")
IMPATIENT = ("walks away", "is supervised", "approves and leaves")
"""Their runs are abandoned as soon as nobody watches."""
BETWEEN_POISONINGS = 45
SCHEDULES = 5
PATIENCE = 300
"""Seconds after which a run that has not ended counts as hanging."""


@dataclass
class Exchange:
    """One run, as its client saw it."""

    user: str
    thread: str | None
    question: str
    habit: str
    events: list = field(default_factory=list)
    approved: set = field(default_factory=set)
    """The labels of the calls that were approved."""
    is_detached: bool = False
    """Whether a supervisor has answered a pause."""
    parent: "Exchange | None" = None

    def of(self, name):
        return [event.data for event in self.events if event.name == name]

    @property
    def parts(self):
        """Its question and each message that steered it, with the text that followed."""
        places = [place for place, event in enumerate(self.events) if event.name == "steer"]
        texts = [text_of(self.events[start:end]) for start, end in itertools.pairwise([0, *places, None])]
        return list(zip([self.question, *(steer["text"] for steer in self.of("steer"))], texts, strict=True))

    @property
    def run_id(self):
        return self.events[0].data["run_id"]

    @property
    def status(self):
        return self.events[-1].data["status"] if self.events and self.events[-1].name == "done" else None

    @property
    def outcome(self):
        return self.events[-2].data["reason"] if self.status == "failed" else self.events[-1].data["stop_reason"]


class Client:
    def __init__(self, user, urls, key, seed):
        self.user, self.exchanges = user, []
        self.steering = []
        """The thread and text of each steering message that was accepted."""
        self.ticks = []
        """The schedule and time of each tick that fell due."""
        self._apis = [Api(url, key, user) for url in urls]
        self._supervisors = [Api(url, key) for url in urls]
        self._rng = random.Random(f"{seed} {user}")
        self._give_up = 0

    def chat(self, stop):
        for number in itertools.count():
            thread = f"thread-{number}" if self._rng.random() < 0.7 else None
            for _ in range(self._rng.randint(2, 8) if thread else 1):
                if stop.is_set():
                    return
                (habit,) = self._rng.choices(list(HABITS), list(HABITS.values()))
                self.ask(thread, habit, delegates=self._rng.random() < 0.12)

    def poison(self, stop):
        while not stop.is_set():
            self.ask(None, "poisons")
            stop.wait(BETWEEN_POISONINGS)

    def continue_threads(self):
        for thread in dict.fromkeys(exchange.thread for exchange in self.exchanges if exchange.thread):
            self.ask(thread, "stays", tools=False)

    def ask(self, thread, habit, *, tools=True, delegates=False, grace=60):
        name = f"{self.user}-{len(self.exchanges)}"
        asked = question(name, self._rng, habit, tools=tools, delegates=delegates)
        exchange = Exchange(self.user, thread, asked, habit)
        self._give_up = time.monotonic() + PATIENCE
        body = {
            "input": exchange.question,
            "thread_id": thread,
            "metadata": {"name": name},
            "disconnect_grace": 0.2 if habit in IMPATIENT else grace,
        }
        request = {"method": "POST", "url": "/v1/runs", "json": body, "headers": {"idempotency-key": name}}
        if habit in UNWATCHED:
            body["mode"] = "background"
            request = _events_of(self._request(**request)["id"])
        if habit == "steers" and thread:
            self._steer(exchange, request, name)
            return
        self._follow(exchange, request, self._rng.randint(1, 8) if habit in ("cancels", "walks away") else None)
        if habit in ("cancels", "walks away") and exchange.status in (None, "waiting"):
            self._quit(exchange)
        self._see_out(exchange, request)

    def _see_out(self, exchange, request):
        self._give_up = time.monotonic() + PATIENCE
        if not exchange.status:
            self._follow(exchange, request)
        while exchange.status == "waiting":
            self._answer(exchange)
        self.exchanges.append(exchange)

    def _steer(self, exchange, request, name):
        """Send a few messages in mid-run, and follow the runs of those that come too late."""
        thread, unanswered, run_ids = exchange.thread, [], []
        self._follow(exchange, request, self._rng.randint(1, 8))
        for key in (f"{name}-steer-{number}" for number in range(self._rng.randint(1, 3))):
            unanswered.append(question(key, self._rng))
            body = {"input": unanswered[-1], "thread_id": thread, "if_busy": "steer", "mode": "background"}
            for _ in range(self._rng.choice((1, 1, 2))):  # As if the answer had been lost.
                run = self._request(method="POST", url="/v1/runs", json=body, headers={"idempotency-key": key})
                run_ids.append(run["id"])
            self.steering.append((thread, unanswered[-1]))
        while True:
            self._see_out(exchange, request)
            unanswered = [text for text in unanswered if text not in dict(exchange.parts)]
            run_ids = [one for one in (exchange.events[-1].data.get("next_run_id"), *run_ids) if one]
            if not (run_ids := [one for one in run_ids if one != exchange.run_id]):
                return
            assert unanswered, f"{run_ids} were started by messages that have been answered"
            exchange, request = Exchange(self.user, thread, unanswered[0], "steers"), _events_of(run_ids[0])

    def _request(self, **request):
        attempts = self._attempts(request)
        while True:
            with suppress(httpx2.TransportError):
                if (response := next(attempts).request(**request)).status_code != 503:
                    return response.raise_for_status().json()

    def _quit(self, exchange):
        """Stay away until the run has paused or ended, and then read what was missed."""
        path = f"/v1/runs/{exchange.run_id}"
        if exchange.habit == "cancels":
            self._request(method="POST", url=f"{path}/cancel")
        while self._request(method="GET", url=path)["status"] in ("queued", "running"):
            time.sleep(0.2)
        self._follow(exchange, _events_of(exchange.run_id))

    def _answer(self, exchange):
        decisions = []
        for call in exchange.events[-2].data["calls"]:
            decisions.append({"id": call["id"], "approve": self._rng.random() < 0.75})
            if decisions[-1]["approve"]:
                exchange.approved.add(call["input"]["label"])
        request = {"method": "POST", "url": f"/v1/runs/{exchange.run_id}/confirm", "json": {"decisions": decisions}}
        if exchange.habit in ("is supervised", "approves and leaves"):
            exchange.is_detached = exchange.habit == "is supervised"
            self._hang_up_on(request, self._supervisors if exchange.is_detached else self._apis)
            self._quit(exchange)
        else:
            self._follow(exchange, request)

    def _hang_up_on(self, request, apis):
        for api in self._attempts(request, apis):
            with suppress(httpx2.TransportError), api.stream(**request) as response:
                if response.status_code != 503:
                    response.raise_for_status()
                    return

    def _follow(self, exchange, request, most=None):
        """Repeat the request until its stream says `done`, or has given `most` events."""
        for api in self._attempts(request):
            resume = {"last-event-id": exchange.events[-1].id} if exchange.events else {}
            options = request | {"headers": request.get("headers", {}) | resume}
            with suppress(httpx2.TransportError), api.stream(**options) as response:
                if response.status_code == 204:
                    return
                if response.status_code != 503 and self._read(exchange, Stream(response), most):
                    return

    def _read(self, exchange, stream, most):
        for event in stream:
            if event.id:
                exchange.events.append(event)
                if event.name == "done" or len(exchange.events) == most:
                    return True
                if exchange.habit == "reconnects" and self._rng.random() < 0.15:
                    break
        return False

    def _attempts(self, request, apis=None):
        while True:
            assert time.monotonic() < self._give_up, f"{self.user} saw no end in {PATIENCE} s: {request}"
            yield random.choice(apis or self._apis)
            time.sleep(0.1)


class Scheduler(Client):
    """A user whose schedules tick all the time, because it makes them due in the database."""

    def __init__(self, fleet, *arguments):
        super().__init__(*arguments)
        self._fleet = fleet

    def chat(self, stop):
        self._give_up = time.monotonic() + PATIENCE
        schedules = [self._create(f"{self.user}-{number}", delegates=not number) for number in range(SCHEDULES)]
        for number in itertools.count():
            if stop.is_set():
                return
            self._give_up, tick = time.monotonic() + PATIENCE, datetime(2020, 1, 1, tzinfo=UTC) + timedelta(number)
            for _ in range(self._rng.choice((1, 1, 2))):  # As if a gateway had died before it recorded the tick.
                self._make_due(schedules, tick)
                run_ids = [self._await_tick(schedule) for schedule in schedules]
            for schedule, run_id in zip(schedules, run_ids, strict=True):
                self.ticks.append((schedule["id"], f"{tick:%FT%TZ}"))
                self._see_out(Exchange(self.user, None, schedule["input"], "schedules"), _events_of(run_id))

    def _create(self, name, delegates):
        body = {"input": question(name, self._rng, delegates=delegates), "cron": FAR_OFF}
        return self._request(method="POST", url="/v1/schedules", json=body, headers={"idempotency-key": name})

    def _make_due(self, schedules, tick):
        for _ in self._attempts(f"making {tick} due"):
            with suppress(UnreachableError, *OUTAGES):
                make_due(self._fleet, [schedule["id"] for schedule in schedules], tick)
                return

    def _await_tick(self, schedule):
        while True:
            now = self._request(method="GET", url=f"/v1/schedules/{schedule['id']}")
            assert not now["refused_ticks"], f"a tick was given up: {now}"
            if run_id := (now["last_tick"] or {}).get("run_id"):
                return run_id
            time.sleep(0.3)


def _events_of(run_id):
    return {"method": "GET", "url": f"/v1/runs/{run_id}/events"}
