"""Leaving, coming back and cancelling, across two gateways and two workers."""

import asyncio
import random

import aiohttp
import pytest

from regie.testing import Call, Gate, Say, Stall
from tests.support.api import problem, text_of
from tests.support.waiting import eventually


def ended_as(api, run_id):
    run = api.await_status(run_id, "completed", "failed", "cancelled")
    return run["status"], run["stop_reason"]


def await_departure(api):
    eventually(lambda: api.get("/v1/usage").json()["now"]["streams"] == 0)


def test_a_client_that_drops_after_every_event_reads_the_same_as_one_that_stays(api, other_gateway, model, tag):
    words = [f"wörd{number} " for number in range(12)]
    model.on(tag, [Say(words, pace=0.02), Call("echo", text="x")], Say(words, pace=0.02))
    stream, seen, gateways = api.start(tag), [], [api, other_gateway]
    while not seen or seen[-1].name != "done":
        seen.append(next(event for event in stream if event.id))
        stream.hang_up()
        gateways.reverse()
        if seen[-1].name != "done":
            stream = gateways[0].events(stream.run_id, after=seen[-1].id)

    assert seen == api.events(stream.run_id).finish().events
    assert text_of(seen) == "".join(words) * 2
    assert len(model.requests) == 2


def test_a_replay_can_begin_after_any_event_of_a_long_log(api, other_gateway, model, tag):
    rng = random.Random(7)
    calls = [Call("echo", text=rng.choice("ab\n:é"), times=rng.randrange(1, 9000)) for _ in range(60)]
    model.on(tag, ["One. ", *calls], ["Two. ", *calls], "Three.")
    whole = api.ask(tag)
    for place in rng.sample(range(len(whole.events) - 1), 12):
        assert other_gateway.events(whole.run_id, whole.events[place].id).finish().events == whole.events[place + 1 :]


def test_repeating_the_request_with_a_last_event_id_resumes(api, other_gateway, model, tag):
    gate = Gate()
    model.on(tag, Say(["one ", gate, "two"]))
    first = api.start(tag)
    first.until("text")
    first.hang_up()
    second = other_gateway.start(tag, headers={"last-event-id": first.last_id})
    gate.set()
    assert (second.finish().text, second.run_id, len(model.requests)) == ("two", first.run_id, 1)


def test_a_wrong_last_event_id_is_refused_and_starts_nothing(api, model, tag):
    run_id = api.ask(tag).run_id
    for given, refusal in [
        ("7", (422, "invalid_request")),
        (f"{run_id}:999", (409, "event_not_found")),
        ("run_00:1", (404, "run_not_found")),
    ]:
        assert problem(api.submit(tag, headers={"last-event-id": given})) == refusal
    assert len(model.requests) == 1


def test_a_cancel_on_one_gateway_ends_the_viewers_of_both(api, other_gateway, model, tag):
    model.on(tag, Say(["Once ", Stall()]))
    first = api.start(tag)
    first.until("text")
    second = other_gateway.events(first.run_id)
    second.until("text")

    assert api.cancel(first.run_id)["status"] == "cancelled"
    assert model.requests[0].hung_up.wait(10)
    assert first.done == second.done and first.done["stop_reason"] == "cancelled"
    assert first.of("usage")[0]["estimated"] and first.done["usage"]["cost_usd"] > 0
    assert other_gateway.events(first.run_id).done == first.done


def test_cancelling_a_finished_run_touches_neither_it_nor_the_next(api, other_gateway, model, tag):
    gate = Gate()
    model.on(tag, "First.", ["Second", gate, "."])
    finished = api.ask(tag, thread_id=tag)
    assert other_gateway.cancel(finished.run_id)["status"] == "completed"
    following = api.start(tag, thread_id=tag)
    following.until("text")
    other_gateway.cancel(finished.run_id)
    gate.set()
    assert (following.done["status"], following.text) == ("completed", "Second.")


@pytest.mark.parametrize("grace", [0, 0.3])
class TestLeaving:
    def test_while_queued(self, fleet, model, tag, grace):
        api, gate = fleet.api(max_running=1), Gate()
        model.on(tag, gate)
        ahead = api.start(tag)
        ahead.until("turn")
        stream = api.start("never asked", disconnect_grace=grace)
        assert stream.until("queued") == {"position": 1, "reason": "limit"}
        stream.hang_up()
        eventually(lambda: api.get("/v1/usage").json()["now"]["streams"] == 1)
        gate.set()
        assert ended_as(api, stream.run_id) == ("cancelled", "abandoned")
        assert [request.prompt for request in model.requests] == [tag]

    @pytest.mark.parametrize("said", [[], ["Some ", "text"]])
    def test_while_the_model_is_silent(self, api, model, tag, grace, said):
        gate = Gate()
        model.on(tag, Say([*said, gate]))
        stream = api.start(tag, disconnect_grace=grace)
        stream.until_text("".join(said))
        assert gate.reached.wait(10)
        stream.hang_up()
        assert model.requests[0].hung_up.wait(10)
        assert ended_as(api, stream.run_id) == ("cancelled", "abandoned")

    def test_in_mid_tool(self, api, fleet, model, tag, grace):
        model.on(tag, Call("hold", label=tag))
        stream = api.start(tag, disconnect_grace=grace)
        eventually(lambda: fleet.executions(tag))
        stream.hang_up()
        eventually(lambda: fleet.executions(tag) == ["started", "cancelled"])
        assert (ended_as(api, stream.run_id), len(model.requests)) == (("cancelled", "abandoned"), 1)


def test_during_the_grace_nothing_new_starts_until_a_viewer_returns(api, other_gateway, fleet, model, tag):
    gate = Gate()
    model.on(tag, ["Wait. ", gate, Call("mark", label=tag)], "Done.")
    stream = api.start(tag, disconnect_grace=60)
    stream.until("text")
    stream.hang_up()
    await_departure(api)
    gate.set()
    eventually(lambda: fleet.redis.hget(f"regie:{{0}}:run:{stream.run_id}", "verdict") == b"unwatched")
    assert fleet.executions(tag) == []

    assert other_gateway.events(stream.run_id, stream.last_id).done["status"] == "completed"
    assert fleet.executions(tag) == ["finished"]


def test_one_viewer_leaving_does_not_stop_the_run_for_another(api, other_gateway, model, tag):
    gate = Gate()
    model.on(tag, ["Still ", gate, "here."])
    leaver = api.start(tag, disconnect_grace=0)
    stayer = other_gateway.events(leaver.run_id)
    leaver.hang_up()
    eventually(lambda: api.get("/v1/usage").json()["now"]["streams"] == 1)
    gate.set()
    assert (stayer.done["status"], stayer.text) == ("completed", "Still here.")


async def test_a_waiting_caller_counts_as_a_viewer(api, model, tag):
    gate = Gate()
    model.on(tag, gate)
    async with aiohttp.ClientSession(headers={"authorization": f"Bearer {api.key}"}) as session:
        body = {"input": tag, "mode": "wait", "disconnect_grace": 0}
        waiting = asyncio.ensure_future(session.post(f"{api.url}/v1/runs", json=body))
        assert await asyncio.to_thread(gate.reached.wait, 10)
        waiting.cancel()
    assert await asyncio.to_thread(model.requests[0].hung_up.wait, 10)


def test_a_thousand_streams_fit_on_a_redis_with_a_hundred_clients(own_fleet):
    fleet = own_fleet("--maxclients", "100", responder=lambda _: Say(["Hello ", Stall()]), heartbeat_seconds=0.5)
    api = fleet.up(2, 2).api(max_running=2000)

    async def hold_streams():
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(
            connector=connector, headers={"authorization": f"Bearer {api.key}"}
        ) as session:
            body = {"input": "hi", "agent": "thinker"}
            urls = [f"{gateway.url}/v1/runs" for gateway in fleet.gateways] * 500
            responses = await asyncio.gather(*(session.post(url, json=body) for url in urls))
            assert {response.status for response in responses} == {200}
            await asyncio.gather(*(response.content.readuntil(b": ping") for response in responses))

            one_more = api.start("one more")
            assert api.cancel(one_more.run_id)["status"] == one_more.done["status"] == "cancelled"
            assert api.get("/v1/usage").json()["now"]["streams"] >= 1000

    asyncio.run(hold_streams())
    assert fleet.redis.info()["rejected_connections"] == 0
