"""Compares what clients saw, what the model said, what tools did and what Redis holds. Each check yields violations."""

import itertools
import json
import time
from collections import Counter, defaultdict

from regie.live import fleet as processes
from regie.live.records import Owner
from regie.store import tenants
from tests.chaos.faults import LEASE
from tests.support.api import text_of

LASTING = {"format", "processes", "alive", "pulse", "agents", "agents-seen", "wake", "served", "totals"}
LASTING |= {"api-keys", "tenants", "tenant"}
"""The kinds of key that a fleet without runs or threads keeps for good."""
RECORDS = {"run", "runs", "text", "timeline", "alarms", "user-names"}
RECORDS |= {"thread", "threads", "history", "thread-runs", "offsets"}
"""Those that ended runs and their threads add."""


class Checker:
    def __init__(self, fleet, api, model, exchanges):
        self._fleet, self._api, self._model, self._exchanges = fleet, api, model, exchanges
        self._records = {run["id"]: run for run in self._all_runs()}

    def violations(self):
        checks = (self.each_run_ended_once, self.clients_saw_what_is_stored, self.tools_ran_at_most_once)
        checks += (self.threads_are_whole, self.the_bill_adds_up, self.no_error_was_logged, self.nothing_is_left_over)
        return [f"{check.__name__.replace('_', ' ')}: {violation}" for check in checks for violation in _all(check)]

    def each_run_ended_once(self):
        for run_id in self._records.keys() ^ {exchange.run_id for exchange in self._exchanges}:
            yield f"{run_id} is known only to the store, or only to its client"
        for exchange in self._exchanges:
            record, endings = self._records[exchange.run_id], [event for event in exchange.events if _ends(event)]
            if endings != exchange.events[-1:] or record["status"] != exchange.status:
                yield f"{exchange.run_id} is {record['status']}, and its client saw {endings}"
            own_doing = {"cancels": "cancelled", "walks away": "abandoned"}.get(exchange.habit)
            if exchange.outcome not in ("end_turn", "worker_crashed", own_doing):
                yield f"{exchange.run_id}, whose client {exchange.habit}, ended with {exchange.outcome}"

    def clients_saw_what_is_stored(self):
        for exchange in self._exchanges:
            run_id, text = exchange.run_id, text_of(exchange.events)
            if not all(_follows(*pair) for pair in itertools.pairwise(exchange.events)):
                yield f"{run_id} reached its client with a gap or a repeat"
            unpaused = [event for event in exchange.events if event.name != "done" or _ends(event)]
            if self._api.events(run_id).finish().events != unpaused:
                yield f"the log of {run_id} is not what its client got"
            if text != self._records[run_id]["text"]:
                yield f"{run_id} showed {text!r} and stored {self._records[run_id]['text']!r}"
            if exchange.status == "completed" and not self._model.answered(exchange.question, text):
                yield f"{run_id} showed {text!r}, which the model did not say"

    def tools_ran_at_most_once(self):
        begun = Counter((self._fleet.folder / "begun").read_text().split())
        for exchange in self._exchanges:
            uses = {event.data["id"]: event.data for event in exchange.events if event.name == "tool_use"}
            results = [event.data for event in exchange.events if event.name == "tool_result"]
            succeeded = {result["id"] for result in results if not result["is_error"]}
            if exchange.status == "completed" and sorted(uses) != sorted(result["id"] for result in results):
                yield f"{exchange.run_id} does not have one result for each call"
            for call_id, use in uses.items():
                label = use["input"]["label"]
                times, most = begun.pop(label, 0), {"charge": 1, "delete": int(label in exchange.approved)}
                if not (call_id in succeeded) <= times <= most.get(use["name"], times):
                    yield f"{label} of {exchange.run_id} ran {times} times"
        for label in begun:
            yield f"{label} ran, and no run has a record of it"

    def threads_are_whole(self):
        threads = defaultdict(list)
        for exchange in self._exchanges:
            if exchange.thread:
                threads[exchange.user, exchange.thread].append(exchange)
        for (user, thread), exchanges in threads.items():
            response = self._api.get(f"/v1/threads/{thread}", headers={"regie-user": user})
            messages = response.raise_for_status().json()["messages"]
            started = [one for one in exchanges if self._records[one.run_id]["started_at"]]
            seen = [text for one in started for text in (one.question, text_of(one.events)) if text]
            if [message["text"] for message in messages if message["text"]] != seen:
                yield f"{thread} of {user} does not hold what its user saw"
            if exchanges[-1].status != "completed":
                yield f"{thread} of {user} could not be continued"
        yield from self._fleet.model.refusals

    def the_bill_adds_up(self):
        calls = [event.data for exchange in self._exchanges for event in exchange.events if event.name == "usage"]
        rows = self._fleet.in_store(lambda store: tenants.usage(store, Owner(self._api.tenant), 2))
        shown, billed = sum(round(call["cost_usd"] * 1e9) for call in calls), sum(row.cost for row in rows)
        if shown != billed:
            yield f"clients were shown {shown} nanodollars, and the tenant is billed {billed}"
        for ledger in self._fleet.redis.scan_iter("regie:ledger:*", count=10_000):
            if reserved := int(self._fleet.redis.hget(ledger, "reserved") or 0):
                yield f"{ledger.decode()} still reserves {reserved}"

    def no_error_was_logged(self):
        for node in self._fleet.gateways + self._fleet.workers:
            lines = [line for line in node.log.split("\n")[:-1] if line.startswith("{")]
            yield from (line for line in lines if json.loads(line)["level"] in ("error", "critical"))

    def nothing_is_left_over(self):
        yield from _lasting(lambda: self._busy_processes() + self._keys_other_than(LASTING | RECORDS))
        for user in {exchange.user for exchange in self._exchanges}:
            self._api.delete(f"/v1/users/{user}").raise_for_status()
        yield from (f"{key}, after every user was erased" for key in self._keys_other_than(LASTING))

    def _busy_processes(self):
        listed = self._fleet.in_store(processes.processes)
        alive = {node.pid for node in self._fleet.gateways + self._fleet.workers if node.alive}
        return [str(process) for process in listed if process.used or process.pid not in alive]

    def _keys_other_than(self, kinds):
        """Those that would stay for good: a key with an expiry goes by itself."""
        keys = [key.decode() for key in self._fleet.redis.keys("regie:*") if key.decode().split(":")[1] not in kinds]
        expiries = self._fleet.redis.pipeline(transaction=False)
        for key in keys:
            expiries.ttl(key)
        return [key for key, ttl in zip(keys, expiries.execute(), strict=True) if ttl == -1]

    def _all_runs(self):
        query = {"limit": 100}
        while True:
            page = self._api.get("/v1/runs", params=query).raise_for_status().json()
            yield from page["data"]
            if not page["next_cursor"]:
                return
            query["cursor"] = page["next_cursor"]


def _all(check):
    """A check that cannot finish has found something too."""
    try:
        yield from check()
    except Exception as error:
        yield repr(error)


def _ends(event):
    return event.name == "done" and event.data["status"] != "waiting"


def _follows(earlier, later):
    """The `done` of a pause leaves the log when the pause is over, so a client that was away skips its number."""
    step = int(later.id.rpartition(":")[2]) - int(earlier.id.rpartition(":")[2])
    return step == 1 or (step == 2 and earlier.name == "confirm_required")


def _lasting(find):
    """What is still found once the leases of dead processes have had time to lapse."""
    give_up = time.monotonic() + 4 * LEASE
    while (found := find()) and time.monotonic() < give_up:
        time.sleep(0.5)
    return found
