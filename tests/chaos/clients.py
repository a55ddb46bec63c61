"""Users who chat, approve, hang up, come back, cancel and walk away, through whichever gateway answers."""

import itertools
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field

import httpx2

from tests.chaos.model import question
from tests.support.api import Api, Stream

HABITS = {"stays": 8, "reconnects": 6, "background": 2, "cancels": 2, "walks away": 1}
HABITS |= {"is supervised": 1, "approves and leaves": 1, "is rate-limited": 0.5}
UNWATCHED = ("background", "is rate-limited", "poisons")
IMPATIENT = ("walks away", "is supervised", "approves and leaves")
"""Their runs are abandoned as soon as nobody watches."""
BETWEEN_POISONINGS = 45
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
                self.ask(thread, *self._rng.choices(list(HABITS), list(HABITS.values())))

    def poison(self, stop):
        while not stop.is_set():
            self.ask(None, "poisons")
            stop.wait(BETWEEN_POISONINGS)

    def continue_threads(self):
        for thread in dict.fromkeys(exchange.thread for exchange in self.exchanges if exchange.thread):
            self.ask(thread, "stays", tools=False)

    def ask(self, thread, habit, *, tools=True, grace=60):
        name = f"{self.user}-{len(self.exchanges)}"
        exchange = Exchange(self.user, thread, question(name, self._rng, habit, tools), habit)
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
            request = {"method": "GET", "url": f"/v1/runs/{self._request(**request)['id']}/events"}
        self._follow(exchange, request, self._rng.randint(1, 8) if habit in ("cancels", "walks away") else None)
        if habit in ("cancels", "walks away") and exchange.status in (None, "waiting"):
            self._quit(exchange)
        while exchange.status == "waiting":
            self._answer(exchange)
        self.exchanges.append(exchange)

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
        self._follow(exchange, {"method": "GET", "url": f"{path}/events"})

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
