"""Deadlines and retention, which the store enforces while any one process is alive."""

from regie.testing import Call, Gate, Say
from tests.support.api import problem
from tests.support.fleet import AGENTS, redis_key
from tests.support.waiting import eventually


def test_a_run_waits_only_so_long_for_a_slot(own_fleet):
    fleet = own_fleet().up(workers=0)
    fleet.worker(AGENTS, "--max-runs", "1")
    api, gate = fleet.api(), Gate()
    fleet.model.script(["Busy ", gate])
    busy = api.start("go")
    busy.until("text")
    fleet.gateway(queue_timeout=2, background_queue_timeout=1)  # The last to start sets them for every gateway.
    background, late = api.submit("go", mode="background").json(), api.start("go")
    assert late.reason == "queue_timeout" and late.of("queued") == [{"position": 1, "reason": "worker"}]
    assert api.await_status(background["id"], "failed")["error"]["reason"] == "queue_timeout"
    gate.set()
    assert busy.done["status"] == "completed" and len(fleet.model.requests) == 1


def test_a_run_that_takes_too_long_is_stopped_and_its_thread_goes_on(own_fleet):
    fleet = own_fleet(run_timeout=3).up()
    api = fleet.api()
    fleet.model.on("text", Say(["Half ", Gate(ping_every=0.1)]))
    fleet.model.on("tool", Call("hold", label="slow"))
    in_text, in_tool = api.start("text", thread_id="text"), api.start("tool", thread_id="tool")
    assert in_text.reason == in_tool.reason == "run_timeout"
    eventually(lambda: fleet.executions("slow") == ["started", "cancelled"])
    eventually(lambda: any(request.hung_up.is_set() for request in fleet.model.requests))
    assert api.thread("text")["messages"][1]["text"] == "Half "
    assert {api.ask("again", thread_id=thread).done["status"] for thread in ("text", "tool")} == {"completed"}


def test_every_deadline_holds_with_no_worker_alive(own_fleet):
    fleet = own_fleet(lease_seconds=2, queue_timeout=4, confirm_timeout=5).up()
    api = fleet.api()
    fleet.model.script(Say(["Half ", Gate()]), Call("gated", label="never"))
    orphaned = api.start("go")
    orphaned.until("text")
    paused = api.ask("go")
    fleet.workers[0].kill()

    assert api.start("go").reason == orphaned.reason == "no_worker"
    assert api.await_status(paused.run_id, "failed")["error"]["reason"] == "confirm_timeout"
    assert api.events(paused.run_id, paused.last_id).reason == "confirm_timeout"
    assert not any(agent["served"] for agent in api.get("/v1/agents").json()["data"])


def test_logs_expire_then_runs_with_no_thread_then_threads_with_their_runs(own_fleet):
    fleet = own_fleet(log_retention=2, run_retention=5, thread_retention=10).up()
    api, gate = fleet.api(), Gate()
    fleet.model.script(["Still ", gate, "here."])
    active = api.start("go", thread_id="active")
    active.until("text")
    in_thread = f"/v1/runs/{api.ask('go', thread_id='idle').run_id}"
    run = f"/v1/runs/{api.ask('go').run_id}"
    assert api.get(f"{run}/events").status_code == 200

    eventually(lambda: api.get(f"{run}/events").is_error)
    assert problem(api.get(f"{run}/events")) == (410, "events_expired") and api.get(run).json()["text"] == "OK."
    eventually(lambda: api.get(run).status_code == 404)
    assert [message["text"] for message in api.thread("idle")["messages"]] == ["go", "OK."]
    assert api.get(in_thread).json()["text"] == "OK."
    eventually(lambda: api.get("/v1/threads/idle").status_code == 404)
    assert api.get(in_thread).status_code == 404

    gate.set()
    assert active.finish().text == api.thread("active")["messages"][1]["text"] == "Still here."
    kinds = ("run", "log", "text", "timeline", "entries", "thread", "line", "unarchived")
    eventually(lambda: not [key for kind in kinds for key in fleet.redis.keys(redis_key(kind, "*"))])
    eventually(lambda: not any(fleet.sql(f"SELECT * FROM regie_{table}") for table in ("runs", "threads", "chapters")))


def test_a_command_goes_by_the_fleets_settings_and_not_its_own(own_fleet):
    fleet = own_fleet(log_retention=1000, daily_budget_usd=123).up()
    api = fleet.api()
    fleet.model.script(Say(["Half ", Gate()]))
    stream, before = api.start("go"), fleet.sql("SELECT settings FROM regie_fleet")
    stream.until("text")
    shell = {"log_retention": 0.001, "run_retention": 0.001, "thread_retention": 0.001, "daily_budget_usd": 0}

    assert fleet.cli("runs", "cancel", stream.run_id, **shell).stdout == "Cancelled 1 run.\n"
    assert stream.done["status"] == "cancelled" and "of $123.00" in fleet.cli("status", **shell).stdout
    assert fleet.sql("SELECT settings FROM regie_fleet") == before
    assert 900 < fleet.redis.ttl(redis_key("log", stream.run_id)) <= 1000
    assert api.events(stream.run_id).finish().text == api.run(stream.run_id)["text"] == "Half "
