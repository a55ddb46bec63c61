"""A thread's stream through a gateway's drain, its death, and a wipe of Redis."""

import asyncio
from contextlib import aclosing

from regie.client import Client, Done, Error, RunStarted, approve
from regie.testing import Call
from tests.support.waiting import eventually


async def test_a_follower_misses_and_repeats_nothing(own_fleet):
    fleet = own_fleet(lease_seconds=2).up(gateways=2)
    api, seen = fleet.api(), []
    other, port = api.at(fleet.gateways[1]), fleet.gateways[0].port
    fleet.model.on("pause", Call("gated", label="model's"))
    fleet.model.on("again", Call("gated", label="lost"))
    first = api.ask("first", thread_id="t").run_id
    async with Client(api.url, api.key) as client, aclosing(client.follow_thread("t", after=first)) as events:

        async def next_status():
            async with asyncio.timeout(60):
                async for event in events:
                    seen.append(event)
                    if isinstance(event, Done):
                        return event.status
            return None

        started = [other.ask("pause", thread_id="t").run_id]
        assert await next_status() == "waiting"
        assert fleet.gateways[0].stop() == 0
        async with Client(other.url, api.key) as supervisor:
            await (await supervisor.confirm(started[0], approve(seen[-2].calls[0], input={"label": "edit"}))).finish()
        gateway = fleet.gateway(port=port)
        assert await next_status() == "completed" and fleet.executions("edit") == ["finished"]

        gateway.kill()
        started += [other.ask("meanwhile", thread_id="t").run_id, other.ask("again", thread_id="t").run_id]
        fleet.gateway(port=port)
        assert [await next_status(), await next_status()] == ["completed", "waiting"]

        fleet.sql("SELECT 1")
        fleet.redis.flushall()
        assert await next_status() == "failed" and isinstance(seen[-2], Error)
        eventually(lambda: fleet.redis.exists("regie:format") and other.get("/v1/agents").json().get("data"))
        started.append(other.ask("after the wipe", thread_id="t").run_id)
        assert await next_status() == "completed"
    assert [event.run_id for event in seen if isinstance(event, RunStarted)] == started
