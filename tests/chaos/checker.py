"""Compares what clients saw, what the model said, what tools did, and what Redis and the database's tables hold.

Each check yields violations.
"""

import itertools
import json
import time
from collections import Counter, defaultdict

from sqlalchemy import text as sql

from tests.chaos.clients import IMPATIENT, Exchange
from tests.chaos.faults import LEASE
from tests.support.api import text_of
from tests.support.fleet import redis_key
from tests.support.leaks import everything_in

LASTING = {"format", "fleet", "limits", "outbox", "processes", "alive", "last_sweep", "agents", "agents_seen"}
LASTING |= {"wake", "served", "totals"}
"""The kinds of key that a fleet keeps for good, whatever its users do."""
EXPIRING = {"credential", "idempotency", "claimed", "duty", "reconnecting", "recent", "requests", "ledger", "minute"}
EXPIRING |= {"backoff", "failing", "headroom", "paced"}
"""Those that may outlast an erasure for a while. They hold nothing that a user wrote."""
ERASED_TABLES = ("runs", "labels", "threads", "chapters", "files", "file_contents", "tokens", "notices", "schedules")
AMOUNTS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "cost_nanousd")


class Checker:
    def __init__(self, fleet, api, model, clients, receiver=None):
        self._receiver = receiver
        self._fleet, self._api, self._model, self._clients = fleet, api, model, clients
        self._roots = [exchange for client in clients for exchange in client.exchanges]
        # Before any listing, which would archive it.
        self._unarchived = _lasting(lambda: fleet.redis.xrange(redis_key("outbox")))
        # A child's approved call may outlast its parent.
        self._unended = _lasting(lambda: [run["id"] for run in self._all_runs() if not run["ended_at"]], seconds=60)
        self._records = {run["id"]: run for run in self._all_runs()}
        rows = self._rows("SELECT id, timeline FROM regie_runs")
        self.milestones = {run_id: [what for _, what, _ in json.loads(timeline)] for run_id, timeline in rows}
        self._children = {}
        for root in self._roots:
            runs = (run["id"] for run in self._records.values() if run["parent_id"] == root.run_id)
            self._children[root.run_id] = [self._child(root, run_id) for run_id in runs if run_id not in self._unended]
        self.exchanges = [*self._roots, *itertools.chain(*self._children.values())]

    def violations(self):
        checks = (self.the_outbox_empties, self.each_run_ended_once, self.clients_saw_what_is_stored)
        checks += (self.no_innocent_run_failed, self.each_approved_call_was_started)
        checks += (self.tools_ran_at_most_once, self.threads_are_whole, self.each_run_has_its_row)
        checks += (self.chapters_match_their_runs, self.storage_adds_up, self.the_bill_adds_up)
        checks += (self.each_call_of_a_sub_agent_had_one_child, self.parents_show_what_their_children_cost)
        checks += (self.each_steering_message_is_kept_once, self.each_tick_started_one_run)
        checks += (self.each_pause_and_end_was_told,)
        checks += (self.nothing_is_left_over, self.erasure_leaves_only_the_bill, self.no_error_was_logged)
        return [f"{check.__name__.replace('_', ' ')}: {violation}" for check in checks for violation in _all(check)]

    def the_outbox_empties(self):
        yield from (f"{item} was never archived" for item in self._unarchived)

    def each_run_ended_once(self):
        yield from (f"{run_id} never ended" for run_id in self._unended)
        for run_id in self._records.keys() ^ {exchange.run_id for exchange in self.exchanges}:
            yield f"{run_id} is known only to the store, or only to its client"
        for exchange in self.exchanges:
            record, endings = self._records[exchange.run_id], [event for event in exchange.events if _ends(event)]
            if endings != exchange.events[-1:] or record["status"] != exchange.status:
                yield f"{exchange.run_id} is {record['status']}, and its client saw {endings}"

    def no_innocent_run_failed(self):
        for exchange in self.exchanges:
            if exchange.outcome not in _deserved(exchange):
                told = f"{exchange.outcome} after {self.milestones[exchange.run_id]}"
                yield f"{exchange.run_id}, whose client {exchange.habit}, ended with {told}"

    def each_approved_call_was_started(self):
        """A worker may be lost between its checkpoint and the tool's first line. The call is then not made again."""
        begun = set((self._fleet.folder / "begun").read_text().split())
        for exchange in self.exchanges:
            steps = [what for what in self.milestones[exchange.run_id] if what in ("tool", "turn", "takeover")]
            if ("tool", "takeover") not in itertools.pairwise(steps):
                approved = exchange.approved & {use["input"].get("label") for use in exchange.of("tool_use")}
                yield from (f"{label} of {exchange.run_id} never ran" for label in approved - begun)

    def clients_saw_what_is_stored(self):
        for exchange in self.exchanges:
            run_id, text = exchange.run_id, text_of(exchange.events)
            if not all(_follows(*pair) for pair in itertools.pairwise(exchange.events)):
                yield f"{run_id} reached its client with a gap or a repeat"
            unpaused = [event for event in exchange.events if event.name != "done" or _ends(event)]
            if self._api.events(run_id).finish().events != unpaused:
                yield f"the log of {run_id} is not what its client got"
            if text != self._records[run_id]["text"]:
                yield f"{run_id} showed {text!r} and stored {self._records[run_id]['text']!r}"
            if exchange.status == "completed" and not self._is_answered(exchange):
                yield f"{run_id} showed {text!r}, which the model did not say"

    def tools_ran_at_most_once(self):
        begun = Counter((self._fleet.folder / "begun").read_text().split())
        for exchange in self.exchanges:
            uses = {event.data["id"]: event.data for event in exchange.events if event.name == "tool_use"}
            results = [event.data for event in exchange.events if event.name == "tool_result"]
            succeeded = {result["id"] for result in results if not result["is_error"]}
            if exchange.status == "completed" and sorted(uses) != sorted(result["id"] for result in results):
                yield f"{exchange.run_id} does not have one result for each call"
            for call_id, use in uses.items():
                if use["name"] == "deputy":
                    continue
                label = use["input"]["label"]
                times, most = begun.pop(label, 0), {"charge": 1, "delete": int(label in exchange.approved)}
                if not (call_id in succeeded) <= times <= most.get(use["name"], times):
                    yield f"{label} of {exchange.run_id} ran {times} times"
        for label in begun:
            yield f"{label} ran, and no run has a record of it"

    def each_call_of_a_sub_agent_had_one_child(self):
        for root in self._roots:
            children, results = self._children[root.run_id], {one["id"]: one for one in root.of("tool_result")}
            calls = {use["id"]: use["input"]["input"] for use in root.of("tool_use") if use["name"] == "deputy"}
            if len(children) > len(calls):
                yield f"{root.run_id} has {len(children)} children for {len(calls)} calls"
            for call_id, asked in calls.items():
                own = [child for child in children if child.question == asked]
                if len(own) > 1 or (root.status == "completed" and not own):
                    yield f"{call_id} of {root.run_id} was answered by {len(own)} children"
                elif own and self._model.calls[asked] > len(own[0].of("turn") + own[0].of("reset")):
                    yield f"the model was called {self._model.calls[asked]} times for {own[0].run_id}"
                elif root.status == "completed" and results[call_id].get("content") != _last_turn(own[0]):
                    yield f"{root.run_id} got {results[call_id]}, and its child said {_last_turn(own[0])!r}"

    def parents_show_what_their_children_cost(self):
        """A child of a parent that is stopped may end later, and is billed all the same."""
        for root in (root for root in self._roots if root.status == "completed"):
            shown, spent = _shown([root]), _spent([root, *self._children[root.run_id]])
            if shown != spent:
                yield f"{root.run_id} showed {shown}, and its family spent {spent}"

    def each_steering_message_is_kept_once(self):
        for client in self._clients:
            for thread in dict(client.steering):
                sent = [text for where, text in client.steering if where == thread]
                if (kept := [text for text in self._texts_of(client.user, thread) if text in sent]) != sent:
                    yield f"{thread} of {client.user} was sent {sent}, and holds {kept}"

    def each_tick_started_one_run(self):
        due = Counter(tick for client in self._clients for tick in client.ticks)
        labels = (run["metadata"] for run in self._records.values() if not run["parent_id"])
        started = Counter((one["schedule_id"], one["scheduled_at"]) for one in labels if "schedule_id" in one)
        yield from (f"{tick} started {started[tick]} runs" for tick in due | started if started[tick] != due[tick])

    def threads_are_whole(self):
        threads = defaultdict(list)
        for exchange in self.exchanges:
            if exchange.thread:
                threads[exchange.user, exchange.thread].append(exchange)
        for (user, thread), exchanges in threads.items():
            started = [one for one in exchanges if self._records[one.run_id]["started_at"]]
            seen = [text for one in started for part in one.parts for text in part if text]
            if self._texts_of(user, thread) != seen:
                yield f"{thread} of {user} does not hold what its user saw"
            if exchanges[-1].status != "completed":
                yield f"{thread} of {user} could not be continued"
        yield from self._fleet.model.refusals

    def each_run_has_its_row(self):
        rows = {row.id: row for row in self._rows("SELECT * FROM regie_runs")}
        for exchange in self.exchanges:
            row, last = rows.pop(exchange.run_id), int(exchange.events[-1].id.rpartition(":")[2])
            stored = row.user_name, row.thread_id, row.status, row.text, row.last_event, _amounts(row)
            seen = exchange.user, exchange.thread, exchange.status, text_of(exchange.events), last, _shown([exchange])
            if stored != seen or not row.ended_at:
                yield f"{row.id} is stored as {stored}, ended at {row.ended_at}, and its client saw {seen}"
        yield from (f"{run_id} has a row and no client" for run_id in rows)

    def chapters_match_their_runs(self):
        query = "SELECT * FROM regie_chapters LEFT JOIN regie_threads USING (thread)"
        chapters = {row.run_id: row for row in self._rows(query)}
        for exchange in (exchange for exchange in self.exchanges if exchange.thread):
            chapter, started = chapters.pop(exchange.run_id), self._records[exchange.run_id]["started_at"]
            entries = json.loads(chapter.entries)
            asked = [entry["content"][0]["text"] for entry in entries if entry["kind"] == "question"]
            results = Counter(entry["id"] for entry in entries if entry["kind"] == "returned")
            seen = Counter(event.data["id"] for event in exchange.events if event.name == "tool_result")
            if (chapter.user_name, chapter.thread_id) != (exchange.user, exchange.thread):
                yield f"the chapter of {exchange.run_id} is in {chapter.thread_id} of {chapter.user_name}"
            if asked != ([text for text, _ in exchange.parts] if started else []) or results != seen:
                yield f"the chapter of {exchange.run_id} is not what its client saw: {chapter.entries}"
            if chapter.size != (len(chapter.entries.encode()) if entries else 0):
                yield f"the chapter of {exchange.run_id} has the wrong size"
        yield from (f"{run_id} has a chapter and no thread" for run_id in chapters)

    def storage_adds_up(self):
        sizes = Counter()
        for table in ("chapters", "files", "memories"):
            for owner, size in self._rows(f"SELECT owner, size FROM regie_{table}"):
                sizes.update({owner: size, "": size})
        sums = Counter(dict(map(tuple, self._rows("SELECT owner, bytes FROM regie_storage"))))
        for owner in (owner for owner in {*sizes, *sums} if sizes[owner] != sums[owner]):
            yield f"{owner or 'the tenant'} keeps {sizes[owner]} bytes, and is counted as keeping {sums[owner]}"
        whole = "SELECT id FROM regie_file_contents WHERE length(content) = size"
        for (file,) in self._rows(f"SELECT id FROM regie_files WHERE id NOT IN ({whole})"):
            yield f"{file} lacks its content"

    def the_bill_adds_up(self):
        rows = self._rows("SELECT * FROM regie_usage")
        for user in {exchange.user for exchange in self.exchanges} | {row.user_name for row in rows}:
            theirs = [exchange for exchange in self.exchanges if exchange.user == user]
            bills = [row for row in rows if row.user_name == user]
            shown, billed = (len(theirs), _spent(theirs)), (sum(row.runs for row in bills), _amounts(*bills))
            if shown != billed:
                yield f"{user} was shown {shown}, and is billed {billed}"
        redis = self._fleet.redis
        spent = sum(int(redis.hget(day, "spent") or 0) for day in redis.keys(redis_key("ledger", "*", "fleet")))
        if spent != (billed := _amounts(*rows)["cost_nanousd"]):
            yield f"the fleet's budget has lost {spent} nanodollars, and {billed} are billed"
        for ledger in redis.keys(redis_key("ledger", "*")):
            if reserved := int(redis.hget(ledger, "reserved") or 0):
                yield f"{ledger.decode()} still reserves {reserved}"

    def each_pause_and_end_was_told(self):
        if self._receiver:
            self._receiver.answer = lambda: 204
        undelivered = _lasting(lambda: self._rows("SELECT run_id, kind, error FROM regie_notices"), seconds=300)
        yield from (f"{notice} is still not delivered" for notice in undelivered)
        happened = {(exchange.run_id, exchange.status) for exchange in self._roots}
        for exchange in self._roots:
            pauses = (event.data["calls"] for event in exchange.events if event.name == "confirm_required")
            happened |= {(exchange.run_id, "waiting", *(call["id"] for call in calls)) for calls in pauses}
        heard = {"hooks": {tuple(line.split()) for line in (self._fleet.folder / "told").read_text().splitlines()}}
        if self._receiver:
            runs = (notice["data"] for notice in self._receiver.taken())
            heard["webhook"] = {(run["id"], run["status"], *(call["id"] for call in run["pending"])) for run in runs}
        for who, told in heard.items():
            yield from (f"the {who} never heard of {one}" for one in happened - told)
            yield from (f"the {who} heard of {one}, which no client saw" for one in told - happened)

    def no_error_was_logged(self):
        for node in self._fleet.gateways + self._fleet.workers:
            lines = [line for line in node.log.split("\n")[:-1] if line.startswith("{")]
            yield from (line for line in lines if json.loads(line)["level"] in ("error", "critical"))

    def nothing_is_left_over(self):
        yield from _lasting(lambda: self._busy_processes() + self._keys_without_expiry())

    def erasure_leaves_only_the_bill(self):
        before = _amounts(*self._rows("SELECT * FROM regie_usage"))
        for user in {exchange.user for exchange in self.exchanges}:
            self._api.delete(f"/v1/users/{user}").raise_for_status()
        yield from (f"{key} is still in Redis" for key in self._keys_other_than(LASTING | EXPIRING))
        if b"user-" in everything_in(self._fleet.redis):
            yield "a user's name is still in Redis"
        for rows in (*ERASED_TABLES, "storage WHERE bytes <> 0", "usage WHERE user_name IS NOT NULL"):
            yield from (f"{row} is still in {rows}" for row in self._rows(f"SELECT * FROM regie_{rows}"))
        if (after := _amounts(*self._rows("SELECT * FROM regie_usage"))) != before:
            yield f"the bill went from {before} to {after}"

    def _child(self, parent, run_id):
        """No client follows a child, so this is its log. Its parent's client has answered its pauses."""
        events = self._api.events(run_id).finish().events
        asked = self._model.question_behind(text_of(events))
        return Exchange(parent.user, None, asked, parent.habit, events, parent.approved, parent=parent)

    def _is_answered(self, exchange):
        """The model drops a question for the message that steers it."""
        *dropped, last = exchange.parts
        return self._model.answered(*last) and all(self._model.answered(*part, to_the_end=False) for part in dropped)

    def _texts_of(self, user, thread):
        response = self._api.get(f"/v1/threads/{thread}", headers={"regie-user": user})
        return [message["text"] for message in response.raise_for_status().json()["messages"] if message["text"]]

    def _rows(self, query):
        """Straight from the tables, with no help for the archiver."""
        return self._fleet.in_store(lambda store: store.db.read(sql(query)))

    def _busy_processes(self):
        alive = {node.pid for node in self._fleet.gateways + self._fleet.workers if node.alive}
        return [str(process) for process in self._fleet.processes() if process.used or process.pid not in alive]

    def _keys_other_than(self, kinds):
        keys = map(bytes.decode, self._fleet.redis.keys())
        return [key for key in keys if key.replace(":{0}", "").split(":")[1] not in kinds]

    def _keys_without_expiry(self):
        keys, expiries = self._keys_other_than(LASTING), self._fleet.redis.pipeline(transaction=False)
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


def _deserved(exchange):
    """The ways in which the run may end."""
    if exchange.parent:
        return {"end_turn"} if exchange.parent.status == "completed" else {"end_turn", "cancelled", "abandoned"}
    if exchange.habit == "poisons":
        return {"worker_crashed"}
    if exchange.habit in IMPATIENT and not exchange.is_detached:
        return {"end_turn", "abandoned"}
    return {"end_turn", "cancelled"} if exchange.habit == "cancels" else {"end_turn"}


def _amounts(*rows):
    return {name: sum(getattr(row, name) for row in rows) for name in AMOUNTS}


def _shown(exchanges):
    """The sum of their `usage` events."""
    return _total(call for exchange in exchanges for call in exchange.of("usage"))


def _spent(exchanges):
    """The same, less the events that a parent repeats for its children."""
    return _total(call for one in exchanges for call in one.of("usage") if one.parent or "haiku" not in call["model"])


def _total(calls):
    calls = [call | {"cost_nanousd": round(call["cost_usd"] * 1e9)} for call in calls]
    return {name: sum(call[name] for call in calls) for name in AMOUNTS}


def _last_turn(exchange):
    start = max(place for place, event in enumerate(exchange.events) if event.name == "turn")
    return text_of(exchange.events[start:]).strip()


def _ends(event):
    return event.name == "done" and event.data["status"] != "waiting"


def _follows(earlier, later):
    """The `done` of a pause leaves the log when the pause is over, so a client that was away skips its number."""
    step = int(later.id.rpartition(":")[2]) - int(earlier.id.rpartition(":")[2])
    return step == 1 or (step == 2 and earlier.name == "confirm_required")


def _lasting(find, seconds=4 * LEASE):
    """What is still found once the leases of dead processes have had time to lapse."""
    give_up = time.monotonic() + seconds
    while (found := find()) and time.monotonic() < give_up:
        time.sleep(0.5)
    return found
