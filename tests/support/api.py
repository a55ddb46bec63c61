"""A plain HTTP client for tests. It parses SSE by itself, so that it does not share the product's mistakes."""

import json
from typing import NamedTuple

import httpx2

from tests.support.waiting import eventually


class Event(NamedTuple):
    id: str | None
    name: str
    data: object


class Stream:
    def __init__(self, response):
        if response.status_code != 200:
            raise AssertionError(f"HTTP {response.status_code}: {response.read().decode()}")
        self.response = response
        self.events = []
        self.comments = 0
        self._incoming = self._parse()

    def _parse(self):
        fields = {}
        for line in self.response.iter_lines():
            name, _, value = line.partition(": ")
            if line.startswith(":"):
                self.comments += 1
            elif line:
                fields[name] = value
            else:
                if "event" in fields:
                    data = fields["data"] if fields["data"] == "[DONE]" else json.loads(fields["data"])
                    self.events.append(Event(fields.get("id"), fields["event"], data))
                    yield self.events[-1]
                fields = {}

    def __iter__(self):
        return self._incoming

    def until(self, name):
        """Read up to the next event of that name, and return its data."""
        for event in self:
            if event.name == name:
                return event.data
        raise AssertionError(f"the stream ended with no {name}: {self.events}")

    def until_text(self, text):
        while text not in self.text:
            self.until("text")

    def finish(self):
        """Read to the end of the response."""
        for _ in self:
            pass
        return self

    def hang_up(self):
        self.response.close()

    def of(self, name):
        return [event.data for event in self.events if event.name == name]

    @property
    def names(self):
        """The events' names in order, less `queued`, and with a run of deltas as one."""
        names = [event.name for event in self.events if event.name != "queued"]
        deltas = ("text", "token", "thinking")
        return [
            name for name, before in zip(names, [None, *names], strict=False) if name != before or name not in deltas
        ]

    @property
    def run_id(self):
        return self.response.headers["location"].rpartition("/")[2]

    @property
    def last_id(self):
        return next(event.id for event in reversed(self.events) if event.id)

    @property
    def text(self):
        return text_of(self.events)

    @property
    def done(self):
        """The data of the one `done`, which must come last."""
        self.finish()
        assert len(self.of("done")) == 1 and self.events[-1].name == "done", self.events
        return self.events[-1].data

    @property
    def reason(self):
        """Why the run failed."""
        assert self.done["status"] == "failed" and self.events[-2].name == "error", self.events
        return self.events[-2].data["reason"]


def text_of(events):
    """What a client shows, once it has applied each `reset`."""
    text, marks = "", {}
    for event in events:
        if event.name == "turn":
            marks[event.data["turn"]] = len(text)
        elif event.name == "reset":
            text = text[: marks.get(event.data["turn"], 0)]
        elif event.name in ("text", "token"):
            text += event.data["text"]
    return text


class Api(httpx2.Client):
    """One caller at one gateway. Runs go to the agent `plain` unless they name another."""

    def __init__(self, url, key, user=None):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        headers |= {"regie-user": user.encode()} if user else {}
        limits = httpx2.Limits(max_connections=None)
        super().__init__(base_url=url, headers=headers, timeout=30, limits=limits, verify=False, trust_env=False)
        self.url, self.key, self.user = url, key, user

    def at(self, gateway):
        return Api(gateway.url, self.key, self.user)

    def acting_for(self, user):
        return Api(self.url, self.key, user)

    def browser(self, user, **grant):
        return Api(self.url, self.post("/v1/tokens", json={"user": user, **grant}).json()["token"])

    def open(self, method, path, **options):
        return Stream(self.send(self.build_request(method, path, **options), stream=True))

    def submit(self, input, headers=None, **fields):
        return self.post("/v1/runs", json={"input": input, "agent": "plain", **fields}, headers=headers)

    def start(self, input, headers=None, **fields):
        return self.open("POST", "/v1/runs", json={"input": input, "agent": "plain", **fields}, headers=headers)

    def ask(self, input, **fields):
        return self.start(input, **fields).finish()

    def events(self, run_id, after=None):
        return self.open("GET", f"/v1/runs/{run_id}/events", headers={"last-event-id": after} if after else {})

    def confirm(self, run_id, *decisions):
        return self.open("POST", f"/v1/runs/{run_id}/confirm", json={"decisions": decisions})

    def cancel(self, run_id):
        return self.post(f"/v1/runs/{run_id}/cancel").raise_for_status().json()

    def run(self, run_id):
        return self.get(f"/v1/runs/{run_id}").raise_for_status().json()

    def thread(self, thread_id):
        return self.get(f"/v1/threads/{thread_id}").raise_for_status().json()

    def await_status(self, run_id, *statuses, timeout=20):
        return eventually(lambda: (run := self.run(run_id))["status"] in statuses and run, timeout)


def problem(response):
    """The status and code of a refusal, which must be a problem document."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    return response.status_code, response.json()["code"]
