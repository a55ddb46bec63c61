"""`regie migrate`, on data that the last release's own processes wrote.

That release also goes on from the same data, and so says what the new one has to show, send and answer.
"""

import base64
import itertools
import json
import multiprocessing
import os
import re
import signal
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import redis.asyncio
from sqlalchemy import Engine, event, select

from regie.cli.migrate import migrate
from regie.db import tables
from regie.testing import Call, Gate, Say, Think
from tests.support.api import Api, problem
from tests.support.dev import Dev
from tests.support.fleet import Fleet, redis_key
from tests.support.ports import free_port
from tests.support.postgres import shared_postgres
from tests.support.release import released
from tests.support.samples import pdf, png
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(300)

ODD = "NUL \0, escape \x100, \u2028 \ufeff \U0010ffff 👩‍👩‍👧 e\u0301 שלום \\u0000 \"'%_"
NEIGHBOUR = b"regie:test:"
PHOTOGRAPHER = '''
@tool(show_result=True)
def photograph(data: str) -> list:
    """Return an image."""
    return [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}]

photographer = Agent("photographer", tools=[photograph])
'''


def encoded(content):
    return base64.b64encode(content).decode()


def block(kind, media_type, data, **more):
    source = {"type": "text" if media_type == "text/plain" else "base64", "media_type": media_type, "data": data}
    return {"type": kind, "source": source, **more}


PNG = encoded(png())
ATTACHED = [
    block("image", "image/png", PNG),
    block("document", "application/pdf", encoded(pdf(padding=1_500_000)), title="Report"),
    block("document", "text/plain", f"Notes: {ODD}", citations={"enabled": True}),
    {"type": "text", "text": "What are these?"},
]
ONCE = {"input": [ATTACHED[0], {"type": "text", "text": "Once"}], "headers": {"idempotency-key": "once"}}


class Deployment(Fleet):
    """A fleet of the last release, given its `variables`, or else of this one."""

    def __init__(self, variables=(), **settings):
        super().__init__(**dict.fromkeys(("queue_timeout", "run_timeout", "max_disconnect_grace"), 3600) | settings)
        self.variables = dict(variables)

    def environment(self, env=(), **settings):
        return super().environment(self.variables | dict(env), **settings)

    def says(self, *arguments, **settings):
        done = self.cli(*arguments, **settings)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refuses(self, *arguments, **settings):
        done = self.cli(*arguments, **settings)
        assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
        return done.stderr

    def caller(self, key, user=None):
        return Api(self.gateways[-1].url, key, user)

    def dump(self):
        return {key: (self.redis.dump(key), self.redis.pexpiretime(key)) for key in self.redis.scan_iter(count=1000)}

    def load(self, dump):
        for key, (value, expiry) in dump.items():
            self.redis.restore(key, max(expiry, 0), value, absttl=True)


def write_history(fleet, keys, runs):
    """What has ended."""
    model, acme = fleet.model, fleet.caller(keys["acme"])
    ann = acme.acting_for("ann")
    ann.ask(ATTACHED, thread_id="files")
    ann.patch("/v1/threads/files", json={"title": f"Renamed {ODD}."}).raise_for_status()
    acme.ask("Long. " * 50_000, thread_id="long")

    model.on("Use tools", [Call("mark", label="old"), Call("echo", text="é", times=150_000)], "Used.")
    ann.ask("Use tools", thread_id="tools")
    model.on("Take a photograph", Call("photograph", data=PNG), "Taken.")
    ann.ask("Take a photograph", thread_id="photograph", agent="photographer")
    model.on("Think", [Think("Hm."), "Thought."])
    ann.ask("Think", thread_id="thought", agent="thinker")

    _, second, runs["rewound"] = (ann.ask(f"Step {number}", thread_id="rewinds").run_id for number in range(3))
    ann.ask("Step 1, again", thread_id="rewinds", rewind_to=second)

    model.on("Stop short", Say(["Half an ", Gate(), "answer."]))
    partial = ann.start("Stop short", thread_id="partial")
    partial.until_text("Half an ")
    ann.cancel(partial.run_id)

    model.on("Odd", Say([ODD]))
    acme.acting_for("Zoë 🙂").ask(f"Odd {ODD}", thread_id=f"a/b {ODD}", metadata={ODD: ODD})
    acme.ask("No thread", metadata={"order": 42, "large": 2**60, "nested": {"list": [], "map": {}, "none": None}})
    model.on("Extract", '{"vendor": "Acme", "total": 1.5}')
    acme.ask("Extract", agent="extractor")
    runs["once"] = acme.ask(**ONCE).run_id
    fleet.caller(keys["token"]).ask("By token", thread_id="token")
    fleet.caller(keys["revoked"]).ask("By a key that is then revoked")
    acme.acting_for("gone").ask("Erase me", thread_id="erased")
    acme.delete("/v1/users/gone").raise_for_status()

    thrifty = fleet.caller(keys["thrifty"], "spender")
    spent = sum(thrifty.ask(f"Costly {number}. " * 40_000).done["usage"]["cost_usd"] for number in range(4))
    fleet.says("tenants", "set", "thrifty", "--user-daily-budget-usd", spent, "--max-streams", 77)


def leave_in_flight(fleet, keys, runs):
    model, acme = fleet.model, fleet.caller(keys["acme"])
    ann, bob = acme.acting_for("ann"), acme.acting_for("bob")
    decisions = {}
    for name, thread_id in (("answered", "answered"), ("waiting", "waiting"), ("threadless", None)):
        model.on(f"Ask for {name}", ["May I?", Call("gated", label=name)])
        asked = ann.ask([ATTACHED[0], {"type": "text", "text": f"Ask for {name}"}], thread_id=thread_id)
        runs[name], decisions[name] = asked.run_id, {"id": ann.run(asked.run_id)["pending"][0]["id"], "approve": True}
    assert ann.confirm(runs["answered"], decisions["answered"]).done["status"] == "completed"

    def queue(name, api, input, **fields):
        runs[name] = api.submit(input, mode="background", **fields).raise_for_status().json()["id"]

    for paused in ("tenants/paused", "agents/thinker"):
        acme.post(f"/v1/admin/{paused}/pause").raise_for_status()
    queue("of a paused tenant", fleet.caller(keys["paused"]), ATTACHED, thread_id="new")
    queue("of a paused agent", acme, "Queued. " * 40_000, agent="thinker", system="Be brief.")

    bob.ask("Stays", thread_id="line")
    target = bob.ask("Goes", thread_id="line").run_id
    model.on("Crash", ["First.", Call("mark", label="before the crash")], Say(["Lost ", Gate(), "words."]))
    crashing = bob.start("Crash", thread_id="line", disconnect_grace=3600)
    crashing.until_text("Lost ")
    runs["crashed"] = crashing.run_id
    queue("in line", bob, "Instead", thread_id="line", rewind_to=target)
    queue("parked", bob, "Over the user's limit")
    eventually(lambda: fleet.redis.keys("regie:parked:*"))
    return decisions


def show(fleet, past):
    """What callers and operators can read, by name. It leaves out what the migration does to the crashed run."""
    acme, shown = fleet.caller(past.keys["acme"]), {}
    callers = {user: acme.acting_for(user) for user in (None, "ann", "bob", "gone", "Zoë 🙂")}
    callers |= {name: fleet.caller(past.keys[name]) for name in ("paused", "thrifty", "token")}
    for name, api in callers.items():
        shown[name, "threads"] = listed = api.get("/v1/threads").raise_for_status().json()["data"]
        for thread_id in (thread["id"] for thread in listed):
            thread = api.thread("".join(f"%{byte:02x}" for byte in thread_id.encode()))
            if thread_id == "line":
                thread = {"ended": thread["messages"][:4]}
            shown[name, "thread", thread_id] = with_content(api, thread)
        if name not in (None, "bob"):
            shown[name, "usage"] = usage = api.get("/v1/usage").raise_for_status().json()
            del usage["now"]["runs_last_minute"], usage["now"]["streams"]  # These pass.
    usage = acme.get("/v1/usage").raise_for_status().json()
    shown["usage"] = [row for row in usage["data"] if row["user"] != "bob"]
    runs = acme.get("/v1/admin/runs?limit=100").raise_for_status().json()["data"]
    shown["runs"] = runs = [run for run in runs if run["id"] != past.runs["crashed"]]
    for run in runs:
        api = fleet.caller(past.keys[run["tenant"]])
        shown["run", run["id"]] = api.run(run["id"]), acme.get(f"/v1/admin/runs/{run['id']}").json()["timeline"]
        if run["status"] != "queued":
            shown["log", run["id"]] = api.events(run["id"]).finish().events
    shown["revoked"] = problem(fleet.caller(past.keys["revoked"]).get("/v1/runs"))
    shown["agents of the token"] = [agent["name"] for agent in callers["token"].get("/v1/agents").json()["data"]]
    shown["keys list"] = fleet.says("keys", "list")
    shown["tenants list"] = [re.split("  +", line)[:7] for line in fleet.says("tenants", "list").splitlines()]
    return shown


def with_content(api, value):
    """A value with each file's content in the place of its reference."""
    match value:
        case {"type": "file", "file_id": file_id}:
            file = api.get(f"/v1/files/{file_id}/content").raise_for_status()
            data = base64.b64encode(file.content).decode()
            return {"type": "base64", "media_type": file.headers["content-type"], "data": data}
        case dict():
            return {name: with_content(api, one) for name, one in value.items()}
        case list():
            return [with_content(api, one) for one in value]
    return value


def differences(old, new, path=()):
    """Where `new` differs from `old`, other than by new fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [one for name in old for one in differences(old[name], new.get(name, ...), (*path, name))]
    if isinstance(old, list | tuple) and isinstance(new, list | tuple) and len(old) == len(new):
        return [one for at, pair in enumerate(zip(old, new, strict=True)) for one in differences(*pair, (*path, at))]
    return [] if old == new else [f"{path}: {old!r:.300} became {new!r:.300}"]


def go_on(fleet, past):
    """Finish what was in flight and add to every thread. Returns what callers saw, and what the model was sent."""
    acme, runs, seen = fleet.caller(past.keys["acme"]), past.runs, {}
    ann = acme.acting_for("ann")
    fleet.worker(past.agents)

    assert acme.ask(**ONCE).run_id == runs["once"]
    for name in ("answered", "waiting", "waiting", "threadless"):
        stream = ann.confirm(runs[name], past.decisions[name]).finish()
        assert (stream.done["status"], stream.text.strip()) == ("completed", "OK.")
    assert [len(fleet.executions(name)) for name in ("answered", "waiting", "threadless")] == [0, 1, 1]

    thrifty = fleet.caller(past.keys["thrifty"], "spender")
    assert thrifty.submit("Spent").json()["limit"] == "user_daily_budget_usd"
    assert thrifty.acting_for("saver").ask("Unspent").done["status"] == "completed"

    replay = acme.events(runs["crashed"]).finish()  # An interactive run goes on only with a viewer.
    for name in ("crashed", "in line", "parked"):
        acme.await_status(runs[name], "completed", timeout=60)
    assert fleet.executions("before the crash") == []
    texts = replay.text, acme.run(runs["crashed"])["text"]  # The last release left no blank line after a tool.
    seen["crashed"] = [text.replace("\n\n", "") for text in texts], replay.names, replay.of("reset")
    for api, name, paused in (
        (fleet.caller(past.keys["paused"]), "of a paused tenant", "tenants/paused"),
        (acme, "of a paused agent", "agents/thinker"),
    ):
        assert api.run(runs[name])["status"] == "queued"
        acme.post(f"/v1/admin/{paused}/resume").raise_for_status()
        api.await_status(runs[name], "completed")

    fleet.model.on("Who am I", Call("whoami"), "You.")
    (result,) = fleet.caller(past.keys["token"]).ask("Who am I").of("tool_result")
    assert "gold" in json.dumps(result)
    del fleet.model.requests[-1]  # It has the run's id.

    for user in (None, "ann", "bob", "Zoë 🙂"):
        api = acme.acting_for(user)
        for thread in api.get("/v1/threads").json()["data"]:
            assert api.ask("And then?", thread_id=thread["id"], agent=thread["agent"]).text == "OK."
    for thread_id, target in (("rewinds", "rewound"), ("expired", "expired")):
        assert ann.ask("Back", thread_id=thread_id, rewind_to=runs[target]).text == "OK."
    assert fleet.model.refusals == []
    sent = ([one.body.get(part) for part in ("messages", "system", "tools")] for one in fleet.model.requests)
    return seen | {"sent": sorted(json.dumps(one, sort_keys=True) for one in sent)}


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """The last release's data, and what it showed of that."""
    folder = tmp_path_factory.mktemp("release")
    past = SimpleNamespace(variables=released(folder), agents=folder / "served.py", runs={})
    past.agents.write_text((folder / "tests/support/agents.py").read_text() + PHOTOGRAPHER)
    with Deployment(past.variables) as fleet:
        starting = fleet.gateway(wait=False), fleet.worker(past.agents, wait=False, run_retention=1)
        past.keys = keys = {
            name: fleet.says("keys", "create", "--tenant", *options).split()[0]
            for name, options in {
                "acme": ["acme", "--admin"],
                "revoked": ["acme"],
                "paused": ["paused"],
                "thrifty": ["thrifty"],
            }.items()
        }
        fleet.says("tenants", "set", "acme", "--user-max-running", 1)
        fleet.says("keys", "create", "--tenant", "neighbour", redis_prefix="regie:test")
        _, forgetful = map(fleet.await_ready, starting)
        acme = fleet.caller(keys["acme"])
        keys["token"] = acme.browser("ann", claims={"plan": "gold"}, agents=["plain"]).key
        for prompt in ("Long ago", "Later"):
            past.runs["expired"] = acme.acting_for("ann").ask(prompt, thread_id="expired").run_id
        forgetful.stop()
        worker = fleet.worker(past.agents)
        eventually(lambda: acme.get("/v1/runs").json()["data"] == [])

        write_history(fleet, keys, past.runs)
        fleet.says("keys", "revoke", keys["revoked"])
        past.decisions = leave_in_flight(fleet, keys, past.runs)
        past.refusal = fleet.refuses("migrate", env={"PYTHONPATH": os.getenv("PYTHONPATH", "")})
        past.shown = show(fleet, past)
        worker.kill()
        fleet.gateways[0].kill()
        past.dump = fleet.dump()
        assert fleet.redis.hget(f"regie:run:{past.runs['crashed']}", "turn_json")
    return past


@pytest.fixture(scope="module")
def went_on(past):
    with Deployment(past.variables) as fleet:
        fleet.load(past.dump)
        fleet.gateway()
        return go_on(fleet, past)


@contextmanager
def upgraded(past, database="sqlite"):
    """This release, on the last one's Redis and an empty database."""
    settings = {"database_url": shared_postgres().create_database()} if database == "postgres" else {}
    with Deployment(**settings) as fleet:
        fleet.load(past.dump)
        yield fleet


def assert_only_new_keys(fleet, past):
    dump = fleet.dump()
    ours = {key for key in dump if not key.startswith((redis_key().encode(), NEIGHBOUR))}
    assert ours == {b"regie:format"}
    neighbours = {key: value for key, value in past.dump.items() if key.startswith(NEIGHBOUR)}
    assert neighbours and {key: value for key, value in dump.items() if key.startswith(NEIGHBOUR)} == neighbours


def assert_as_before(fleet, past, went_on):
    assert_only_new_keys(fleet, past)
    fleet.gateway()
    assert differences(past.shown, show(fleet, past)) == []
    found = fleet.caller(past.keys["acme"]).get("/v1/runs?metadata=order=42").json()["data"]
    assert [run["metadata"]["order"] for run in found] == [42]
    assert differences(went_on, go_on(fleet, past)) == []


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_all_reads_the_same_and_goes_on(past, went_on, database):
    with upgraded(past, database) as fleet:
        assert "Migrated" in fleet.says("migrate")
        assert "up to date" in fleet.says("migrate")
        assert_as_before(fleet, past, went_on)


def migrate_until_killed(environment, writes):
    """Migrate, and die just before one more than so many commits and Redis writes."""
    os.environ.clear()
    os.environ.update(environment)
    count, execute = itertools.count(), redis.asyncio.Redis.execute_command

    def write(*_):
        if next(count) == writes:
            os.kill(os.getpid(), signal.SIGKILL)

    def command(client, *words, **options):
        if words[0] in ("EVAL", "EVALSHA", "UNLINK", "DEL"):
            write()
        if words[0] == "SCAN":  # Many small batches, as in a large Redis.
            words = (*words[:-1], 20)
        return execute(client, *words, **options)

    event.listen(Engine, "commit", write)
    redis.asyncio.Redis.execute_command = command
    migrate()


def attempt(fleet, writes=None):
    """Returns whether the migration finished. A fork saves each attempt the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "regie.store.migrate", "alembic.command"])
    process = context.Process(target=migrate_until_killed, args=(fleet.environment(), writes))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode == 0


def rows(fleet):
    """Every table, less what differs between two migrations: files' ids, and when it ran."""
    varying = {tables.runs.c.timeline, tables.files.c.created_at, tables.files.c.check_at}

    async def read(store):
        found = {}
        for table in set(tables.metadata.tables.values()) - {tables.fleet}:
            stored = await store.db.read(select(*(column for column in table.c if column not in varying)))
            found[table.name] = sorted(re.sub("file_[0-9a-f]{24}", "file", repr(tuple(row))) for row in stored)
        return found

    return fleet.in_store(read)


def live(fleet):
    """The size of each of Redis's new keys that lasts, and the money in its ledgers."""
    sizes = {
        b"list": "LLEN",
        b"hash": "HLEN",
        b"set": "SCARD",
        b"zset": "ZCARD",
        b"stream": "XLEN",
        b"string": "STRLEN",
    }
    keys = [key for key in fleet.redis.keys(redis_key("*")) if not re.search(b":(recent|minute):", key)]
    found = {key: fleet.redis.execute_command(sizes[fleet.redis.type(key)], key) for key in keys}
    return found | {key: fleet.redis.hgetall(key) for key in keys if b":ledger:" in key}


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_it_can_be_killed_in_each_stage_and_repeated(past, went_on, database):
    with upgraded(past, database) as fleet:
        assert attempt(fleet)
        expected_rows, expected_live = rows(fleet), live(fleet)
    lasting = {key: value for key, value in past.dump.items() if value[1] < 0 and key != b"regie:format"}
    with upgraded(past, database) as fleet:
        stages, writes = [], 0
        while not attempt(fleet, writes):
            stage = (fleet.redis.get("regie:migration") or b"").decode().partition(" ")[2]
            if stage == "copying":
                assert fleet.redis.exists(*lasting) == len(lasting)
            elif stage == "clearing":
                assert differences(expected_rows, rows(fleet)) == []
            writes = writes + 1 if [stage] == stages[-1:] else 0
            stages.append(stage)
        assert all(stages.count(stage) > 3 for stage in ("copying", "adopting", "clearing")), stages
        assert differences(expected_rows, rows(fleet)) == []
        assert live(fleet) == expected_live
        assert_as_before(fleet, past, went_on)


def test_it_is_refused_while_the_last_release_runs(past):
    assert "Stop them all" in past.refusal


def test_each_release_refuses_the_others_data(past):
    commands = ["gateway", "--port", free_port()], ["worker", past.agents], ["keys", "create", "--tenant", "new"]
    with upgraded(past) as fleet:
        for command in commands:
            assert "Run `regie migrate`" in fleet.refuses(*command)
        writes = itertools.count()
        while fleet.redis.get("regie:format") == b"1":
            attempt(fleet, next(writes))
        assert "Run `regie migrate` again" in fleet.refuses("status")
        assert "another database" in fleet.refuses("migrate", database_url=f"sqlite:///{fleet.folder}/other.db")
        assert "format 2" in fleet.refuses("status", env=past.variables)
        assert attempt(fleet)
        for command in commands:
            assert "format 2" in fleet.refuses(*command, env=past.variables)


def test_a_database_in_use_is_refused(past):
    with upgraded(past) as fleet:
        fleet.gateway(redis_prefix="other")
        assert "Migrate into an empty one" in fleet.refuses("migrate")
        assert fleet.redis.get("regie:format") == b"1"


def test_a_full_redis_migrates(past):
    with upgraded(past) as fleet:
        fleet.redis.config_set("maxmemory", 1)
        with pytest.raises(redis.OutOfMemoryError):
            fleet.redis.set("more", "")
        assert attempt(fleet)
        assert_only_new_keys(fleet, past)
        assert fleet.redis.hget(redis_key("run", past.runs["waiting"]), "status") == b"waiting"


def test_dev_migrates_its_folder(past, tmp_path):
    with Dev(tmp_path, "--offline", **past.variables) as dev:
        key = dev.ready().key
        dev.api().ask("Hello!", agent=None, thread_id="kept")
        before = dev.api().thread("kept")
        dev.press_ctrl_c()
    with Dev(tmp_path, "--offline") as dev:
        api = Api(dev.ready().api().url, key)
        assert len(before["messages"]) == 2 and differences(before, api.thread("kept")) == []
