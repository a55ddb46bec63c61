"""The admin API and the operator's commands."""

import json

import pytest

from regie.testing import Call, Gate, Refuse, Say
from tests.support.api import problem
from tests.support.waiting import eventually


@pytest.fixture
def admin(fleet):
    with fleet.api(role="admin") as admin:
        admin.read = lambda path, **params: admin.get(f"/v1/admin/{path}", params=params).raise_for_status().json()
        admin.do = lambda path, **body: admin.post(f"/v1/admin/{path}", json=body).raise_for_status().json()
        yield admin


def submit(api, prompt, **fields):
    return api.submit(prompt, mode="background", **fields).raise_for_status().json()["id"]


def queue_of(admin, agent):
    return next(queue for queue in admin.read("overview")["queues"] if queue["agent"] == agent)


def test_a_paused_agent_builds_a_backlog_that_drains_on_resume(admin, api, tag):
    assert admin.do("agents/ Thinker/pause") == {"name": "thinker", "paused": True}
    held = [submit(api, tag, agent="thinker") for _ in range(3)]
    assert api.ask(tag).done["status"] == "completed"
    queue = queue_of(admin, "thinker")
    admin.do("agents/thinker/resume")

    assert (queue["depth"], queue["running"], queue["workers"], queue["state"]) == (3, 0, 2, "paused")
    assert queue["oldest_wait_seconds"] > 0
    for run_id in held:
        api.await_status(run_id, "completed")
    assert (queue_of(admin, "thinker")["depth"], queue_of(admin, "thinker")["paused"]) == (0, False)


def test_a_paused_tenant_comes_first_and_holds_up_nobody(admin, api, tag):
    admin.do(f"tenants/{api.tenant.upper()}/pause")
    held = submit(api, tag)
    assert admin.ask(tag).done["status"] == "completed"
    tenants, paused = admin.read("tenants", limit=50), admin.read("overview")["paused_tenants"]
    admin.do(f"tenants/{api.tenant}/resume")

    names = [tenant["name"] for tenant in tenants["data"]]
    ours = tenants["data"][names.index(api.tenant)]
    assert api.tenant in paused and names.index(api.tenant) < names.index(admin.tenant)
    assert (ours["paused"], ours["now"]["queued"], ours["limits"]["max_queued"]) == (True, 1, 5000)
    cost = api.await_status(held, "completed")["usage"]["cost_usd"]
    assert admin.read("tenants", search=f" {api.tenant.upper()}")["data"][0]["now"]["spent_usd"] == cost


def test_runs_are_filtered_and_paged_across_tenants(admin, api, model, tag):
    model.on(tag, Refuse(401))
    failed = api.acting_for("ada").ask(tag).run_id
    first, second = api.ask("one").run_id, api.ask("two", agent="thinker").run_id

    def ids(**filters):
        return [run["id"] for run in admin.read("runs", **{"tenant": api.tenant, **filters})["data"]]

    assert ids() == [run["id"] for run in admin.read("runs", limit=3)["data"]] == [second, first, failed]
    assert ids(status="FAILED") == ids(user="ada") == [failed]
    assert ids(agent="THINKER") == ids(since=api.run(first)["ended_at"]) == [second]
    assert ids(cursor=admin.read("runs", tenant=api.tenant, limit=2)["next_cursor"]) == [failed]


def test_a_timeline_tells_what_a_run_did_and_why_it_failed(admin, api, model, tag):
    model.on(tag, Call("explode", how="tool_error"), Refuse(401))
    report = admin.read(f"runs/{api.ask(tag).run_id}")
    steps = [(step["what"], step["detail"]) for step in report["timeline"] if step["what"] != "reset"]
    assert [what for what, _ in steps[:2]] == ["queued", "started"]
    assert steps[2:] == [
        *[("turn", "1"), ("tool", "explode"), ("tool_error", "explode")],
        *[("turn", "2"), ("failed", "model_auth")],
    ]
    assert report["run"]["error"]["reason"] == "model_auth"


def test_the_series_counts_what_ended(own_fleet):
    fleet = own_fleet().up()
    fleet.model.script("Fine.", Refuse(401))
    with fleet.api(role="admin") as admin:
        cost = sum(admin.ask("Hello").done["usage"]["cost_usd"] for _ in range(2))
        minutes = admin.get("/v1/admin/series").json()["data"]

    totals = [sum(minute[name] for minute in minutes) for name in ("completed", "failed", "cancelled", "cost_usd")]
    assert len(minutes) == 60 and totals == pytest.approx([1, 1, 0, cost])
    (timed,) = [minute for minute in minutes if minute["first_token_p50"]]
    assert 0 < timed["first_token_p50"] <= timed["first_token_p95"]


def test_an_operator_cancels_another_tenants_run(admin, api, model, tag):
    model.on(tag, Say(["half", Gate()]))
    stream = api.start(tag)
    stream.until("text")
    assert [admin.do(f"runs/{stream.run_id}/cancel")["cancelled"] for _ in range(2)] == [1, 0]
    assert stream.done["status"] == "cancelled"


def test_bulk_cancel_ends_all_that_match_and_starts_none(fleet, admin, model, tag):
    model.on(tag, Call("gated", label=tag), Gate())
    with fleet.api(max_running=1) as api:
        api.ask(tag)
        for _ in range(61):
            submit(api, tag)
        spared = submit(api, "spared", agent="thinker")
        eventually(lambda: [request.prompt for request in model.requests].count(tag) == 2)

        assert admin.do("runs/cancel", tenant=api.tenant, agent="plain", status="completed") == {"cancelled": 0}
        assert admin.do("runs/cancel", tenant=api.tenant, agent="plain") == {"cancelled": 62}
        api.await_status(spared, "completed")
        assert [request.prompt for request in model.requests].count(tag) == 2


@pytest.mark.parametrize(
    ("method", "path", "body", "expected"),
    [
        ("POST", "runs/cancel", {}, (422, "invalid_request")),
        ("POST", "runs/cancel", {"tenant": " ", "all": True}, (422, "invalid_request")),
        ("POST", "runs/cancel", {"tennant": "typo", "status": "queued"}, (422, "invalid_request")),
        ("GET", "runs?user=ada", None, (422, "invalid_request")),
        ("GET", "runs?agent=nobody", None, (404, "agent_not_found")),
        ("GET", "runs/run_0", None, (404, "run_not_found")),
        ("POST", "tenants/nobody/pause", None, (404, "tenant_not_found")),
    ],
)
def test_a_mistake_is_refused(admin, method, path, body, expected):
    assert problem(admin.request(method, f"/v1/admin/{path}", json=body)) == expected


def test_the_commands_pause_show_and_cancel(fleet, api, model, tag):
    def regie(*arguments):
        done = fleet.cli(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    model.on(tag, "red \x1b[31m text")
    shown = regie("runs", "show", api.acting_for("ada\x9b2J").ask(tag).run_id)
    assert "completed (end_turn)" in shown and r"red \x1b[31m text" in shown and r"ada\x9b2J" in shown

    assert regie("pause", "--tenant", api.tenant) == f"Paused tenant {api.tenant}.\n"
    held = submit(api, tag)
    assert [api.tenant, "2/3000", "0/500", "1/5000"] in [line.split()[:4] for line in regie("status").splitlines()]
    listed = regie("runs", "list", "--tenant", api.tenant, "--status", "Queued", "--since", "5m", "--json")
    assert [run["id"] for run in json.loads(listed)] == [held]
    assert regie("runs", "cancel", "--tenant", api.tenant) == "Cancelled 1 run.\n"
    regie("resume", "--tenant", api.tenant)
    assert api.tenant not in json.loads(regie("status", "--json"))["paused_tenants"]


def test_cancel_with_nothing_named_cancels_nothing(fleet):
    refused = fleet.cli("runs", "cancel")
    assert refused.returncode == 2 and "--all" in refused.stderr
