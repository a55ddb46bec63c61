"""Who gets the next free slot, on a fleet that has only one."""

import pytest

from regie.testing import Gate, RateLimit, Refuse
from tests.support.crowd import crowd, outcomes
from tests.support.fleet import AGENTS, Fleet
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def one_slot():
    with Fleet(retry_base_seconds=0.01, model_retries=1) as fleet:
        yield fleet.up(2, 1, AGENTS, "--max-runs", 1)


@pytest.fixture
def narrow(one_slot):
    one_slot.model.requests.clear()
    return one_slot


def occupy(fleet, api, tag):
    """Start a run that goes on until the gate is set."""
    gate = Gate()
    fleet.model.on(tag, [gate, "Done."])
    api.submit(tag, mode="background").raise_for_status()
    assert gate.reached.wait(20)
    return gate


def prompts(fleet, count):
    eventually(lambda: len(fleet.model.requests) >= count)
    return [request.prompt for request in fleet.model.requests[:count]]


def test_long_background_runs_leave_a_tenth_of_the_slots_to_people(own_fleet):
    fleet, gate = own_fleet().up(1, 1, AGENTS, "--max-runs", 10), Gate()
    fleet.model.on("batch", *[[gate, "Done."]] * 12)
    bulk = fleet.api()
    ids = [bulk.submit("batch", mode="background").json()["id"] for _ in range(12)]
    eventually(lambda: len(fleet.model.requests) == 9)
    assert fleet.api().ask("hello").text == "OK."
    assert bulk.get("/v1/usage").json()["now"]["running"] == 9
    gate.set()
    for run_id in ids:
        bulk.await_status(run_id, "completed")


def test_one_run_takes_the_next_slot_ahead_of_another_tenants_thousand(narrow, tag):
    big = narrow.api(user_runs_per_minute=2000, user_max_queued=1000).acting_for("batch")
    gate = occupy(narrow, big, tag)
    for _ in range(2):
        with crowd(narrow, big, 500, input="big", mode="background") as responses:
            assert outcomes(responses) == {"admitted": 500}
    narrow.api().at(narrow.gateways[1]).submit("small", mode="background").raise_for_status()
    gate.set()
    assert prompts(narrow, 4) == [tag, "small", "big", "big"]
    big.delete("/v1/users/batch").raise_for_status()
    assert big.get("/v1/runs").json()["data"] == []


def test_tenants_take_turns_interactive_runs_go_first_and_positions_say_so(narrow, tag):
    a, b = narrow.api(), narrow.api().at(narrow.gateways[1])
    gate = occupy(narrow, a, tag)
    streams = {"later": a.events(a.submit("later", mode="background").json()["id"])}
    streams |= {name: api.start(name) for name, api in [("a1", a), ("a2", a), ("a3", a), ("b1", b), ("b2", b)]}
    order = ["b1", "a1", "b2", "a2", "a3", "later"]
    for place, name in enumerate(order, 1):
        while streams[name].until("queued") != {"position": place, "reason": "worker"}:
            pass
    b.cancel(streams.pop("b1").run_id)
    while streams["later"].until("queued") != {"position": 5, "reason": "worker"}:
        pass
    gate.set()
    assert prompts(narrow, 6) == [tag, "b2", "a1", "a2", "a3", "later"]
    assert {event.id for event in streams["later"].finish().events if event.name == "queued"} == {None}
    assert a.events(streams["later"].run_id).finish().of("queued") == []


def test_a_user_at_their_limit_holds_up_nobody_and_their_interactive_run_goes_first(fleet, model, tag):
    ana = fleet.api(user_max_running=1).acting_for("ana")
    gate = occupy(fleet, ana, tag)
    for name in ("first", "second"):
        ana.submit(name, mode="background").raise_for_status()
    waiting = ana.start("interactive")
    assert ana.acting_for("bob").ask("bob").done["status"] == "completed"
    assert waiting.until("queued") == {"position": 1, "reason": "limit"}
    gate.set()
    assert prompts(fleet, 5) == [tag, "bob", "interactive", "first", "second"]


def test_a_users_run_for_a_paused_agent_does_not_hold_up_their_others(fleet, model, tag):
    ana = fleet.api(user_max_running=1).acting_for("ana")
    gate = occupy(fleet, ana, tag)
    held, free = ana.start("held", agent="thinker"), ana.start("free")
    free.until("queued")
    fleet.redis.sadd("regie:{0}:paused", "agent:thinker")
    try:
        gate.set()
        assert prompts(fleet, 2) == [tag, "free"]
    finally:
        fleet.redis.srem("regie:{0}:paused", "agent:thinker")
    assert held.done["status"] == "completed"


@pytest.mark.parametrize("status", [429, 529])
def test_a_background_run_outlasts_any_number_of_refusals(narrow, tag, status):
    api = narrow.api()
    narrow.model.on(tag, *[Refuse(status)] * 3, "At last.")
    run = api.await_status(api.submit(tag, mode="background").json()["id"], "completed", "failed")
    assert (run["text"], run["usage"]["estimated"]) == ("At last.", False)

    narrow.model.on(tag, *[Refuse(status)] * 2)
    assert api.ask(tag).reason == {429: "model_rate_limited", 529: "model_overloaded"}[status]


def test_a_background_run_that_keeps_getting_429_waits_by_itself(own_fleet, tag):
    fleet = own_fleet().up()
    api = fleet.api()
    fleet.model.on(tag, Refuse(429, headers={"retry-after": "3600"}))
    refused = api.submit(tag, mode="background").json()["id"]
    eventually(lambda: api.run(refused).get("queued") == {"position": 1, "reason": "provider"})
    assert [caller.ask("hello").done["status"] for caller in (api, fleet.api())] == ["completed"] * 2
    api.await_status(api.submit("hello", mode="background").json()["id"], "completed")
    assert api.run(refused)["status"] == "queued"


def test_after_several_runs_get_429_their_owner_waits_in_the_queue_and_other_tenants_do_not(own_fleet, tag):
    fleet = own_fleet(max_retry_wait=600).up()
    api = fleet.api()
    fleet.model.on(tag, *[Refuse(429, headers={"retry-after": "500"})] * 3)
    refused = [api.start(tag) for _ in range(3)]
    for stream in refused:
        stream.until("reset")
    waiting = api.start("hello")
    assert waiting.until("queued") == {"position": 1, "reason": "provider"} and len(fleet.model.requests) == 3
    assert fleet.api().ask("hello").done["status"] == "completed"


def test_background_work_is_paced_so_that_nobody_gets_a_429(own_fleet):
    fleet = own_fleet().up()
    fleet.model.rate_limit = RateLimit(requests_per_minute=120)
    bulk, person = fleet.api(), fleet.api()
    with crowd(fleet, bulk, 300, input="unwatched", mode="background") as responses:
        assert outcomes(responses) == {"admitted": 300}
    eventually(lambda: len(fleet.model.requests) >= 105, timeout=60)
    streams = [person.ask("hello") for _ in range(10)]
    assert [(stream.text, stream.of("reset")) for stream in streams] == [("OK.", [])] * 10
    assert fleet.model.refusals == []
    (newest,) = bulk.get("/v1/runs", params={"limit": 1}).json()["data"]
    assert bulk.run(newest["id"])["queued"]["reason"] == "provider"


def test_a_run_whose_admission_is_slow_still_learns_its_position(own_fleet):
    fleet, asked = own_fleet(), []

    def slow_admission(request):
        asked.append(request)
        if b"first_event" in request:  # Held back until the gateway has swept, and so ticked, several times more.
            so_far = len(asked)
            eventually(lambda: len(asked) > so_far + 8)

    fleet.worker().stop()
    with Proxy(fleet) as proxy:
        fleet.gateway(redis_url=proxy.url)
        proxy.judge = slow_admission
        with fleet.api() as api:
            api.timeout = 10
            assert api.start("anyone there?").until("queued") == {"position": 1, "reason": "worker"}
