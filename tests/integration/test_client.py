import asyncio
import socket
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from regie.client import (
    Client,
    ConfirmRequired,
    Done,
    ProblemError,
    Reset,
    RunStarted,
    Text,
    UnreachableError,
    approve,
    deny,
    supply,
)
from regie.testing import Call, Fail, Gate, Refuse, Say, Stop, Think
from tests.support.samples import made_file


@pytest.fixture
async def client(api):
    async with Client(api.url, api.key) as client:
        yield client


async def read_until(events, run, text):
    while text not in run.text:
        await anext(events)


@asynccontextmanager
async def through_faults(api, *faults, **options):
    """A client behind a relay. Each fault is a function that passes on, or spoils, one connection's replies."""
    left, tasks = list(faults), []

    async def copy(reader, writer):
        while chunk := await reader.read(65536):
            writer.write(chunk)

    async def relay(from_client, to_client):
        tasks.append(asyncio.current_task())
        from_gateway, to_gateway = await asyncio.open_connection("127.0.0.1", int(api.url.rpartition(":")[2]))
        tasks.append(asyncio.create_task(copy(from_client, to_gateway)))
        with suppress(asyncio.CancelledError):
            await (left.pop(0) if left else copy)(from_gateway, to_client)
        to_client.close()
        to_gateway.close()

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    try:
        async with Client(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", api.key, **options) as client:
            yield client
        assert not left
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def lost_reply(reader, writer):
    await reader.read(1)


def cut_after(marker, *, silently=False):
    async def fault(reader, writer):
        writer.write(await reader.readuntil(marker))
        if silently:
            await asyncio.Event().wait()

    return fault


async def byte_by_byte(reader, writer):
    while byte := await reader.read(1):
        writer.write(byte)
        for _ in range(5):
            await asyncio.sleep(0)


async def bad_gateway(reader, writer):
    await reader.read(1)
    writer.write(b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 6\r\nconnection: close\r\n\r\n<html>")


async def test_a_run_is_typed_events_and_its_text(client, model, tag):
    model.on(tag, Call("echo", text="hi"), "It said hi.")
    run = await client.start(tag, metadata={"page": "home"})
    events = [event async for event in run]
    assert events[0] == RunStarted(run.id, None, "plain") and events[-1] == run.done
    assert (run.text, run.done.status, run.error) == ("It said hi.", "completed", None)
    assert (await client.get_run(run.id)).metadata == {"page": "home"}
    assert (await client.follow(run.id).finish()).text == run.text


async def test_reset_drops_only_the_failed_call(client, model, tag):
    failing = [Think("Wrong. "), Say(["Dropped ", "text", Fail()])]
    model.on(tag, [Think("First. "), "Kept. ", Call("echo", text="hi")], failing, [Think("Right."), "Again."])
    run = await client.start(tag, agent="thinker")
    assert any([isinstance(event, Reset) async for event in run])
    assert (run.text, run.thinking) == ("Kept. Again.", "First. Right.")


async def test_output_and_failure_are_on_the_run(client, model, tag):
    model.on(tag, '{"vendor": "Acme", "total": 3}', Refuse(401))
    assert (await (await client.start(tag, agent="extractor")).finish()).output == {"vendor": "Acme", "total": 3}
    failed = await (await client.start(tag)).finish()
    assert (failed.done.status, failed.error.reason) == ("failed", "model_auth")


async def test_calls_are_answered_from_inside_the_loop(client, fleet, model, tag):
    model.on(tag, [Call("gated", label=tag), Call("gated", label=f"{tag}-denied"), Call("locate")], "Done.")
    run = await client.start(tag)
    async for event in run:
        if isinstance(event, ConfirmRequired):
            yes, no, place = event.calls
            await run.confirm(approve(yes), deny(no, "Not that one."), supply(place, {"city": "Lyon"}))
    assert (run.text, run.done.status, run.pending) == ("Done.", "completed", [])
    assert (fleet.executions(tag), fleet.executions(f"{tag}-denied")) == (["finished"], [])
    _, denial, place = (str(result["content"]) for result in model.requests[-1].tool_results)
    assert "Not that one." in denial and "Lyon" in place
    replay = await client.follow(run.id).finish()
    assert (replay.text, replay.done.status, replay.pending) == ("Done.", "completed", [])
    with pytest.raises(ValueError, match="no pending calls"):
        await run.confirm(approve(yes))


async def test_a_backend_answers_what_a_user_may_not(client, api, model, tag):
    model.on(tag, Call("refund", label=tag, amount=500), "Refunded.")
    async with Client(api.url, await client.create_token("ana")) as browser:
        run = await (await browser.start(tag)).finish()
        with pytest.raises(ProblemError, match="403 forbidden"):
            await run.confirm(approve(run.pending[0]))
    assert (await (await client.confirm(run.id, approve(run.pending[0]))).finish()).text == "Refunded."


async def test_cancel_ends_the_stream_and_a_pause(client, model, tag):
    model.on(tag, Say(["Half ", Gate()]), Call("gated", label=tag))
    run = await client.start(tag)
    async for event in run:
        if isinstance(event, Text):
            await run.cancel()
    assert (run.text, run.done.stop_reason) == ("Half ", "cancelled")

    paused = await (await client.start(tag)).finish()
    await paused.cancel()
    assert ((await paused.finish()).done.status, paused.pending) == ("cancelled", [])


async def test_leaving_the_loop_hangs_up(client, model, tag):
    model.on(tag, Say(["Half ", Gate()]))
    run = await client.start(tag, disconnect_grace=0)
    async for event in run:
        if isinstance(event, Text):
            break
    assert await asyncio.to_thread(model.requests[-1].hung_up.wait, 20)
    assert ((await run.finish()).text, run.done.stop_reason) == ("Half ", "abandoned")


@pytest.mark.parametrize("name", ["a/b?c#d %2F é", ".."])
async def test_threads_of_any_name_and_user(api, client, name):
    async with Client(f" {api.url}/ ", f"{api.key}\n", user="Zoé") as hers:
        await hers.follow((await hers.submit("Hello", thread_id=name)).id).finish()
        assert [message.text for message in (await hers.get_thread(name)).messages] == ["Hello", "OK."]
        assert (await client.list_threads()).data == []
        assert [thread.id for thread in (await hers.list_threads()).data] == [name]
        await hers.delete_thread(name)
        with pytest.raises(ProblemError, match="thread_not_found"):
            await hers.get_thread(name)


async def test_a_given_idempotency_key_names_one_run(client, model, tag):
    first, second = [await (await client.start(tag, idempotency_key=tag)).finish() for _ in range(2)]
    assert (first.id, first.text) == (second.id, second.text) and len(model.requests) == 1


def test_a_refusal_is_a_typed_error(fleet):
    async def twice(api):
        async with Client(api.url, api.key) as client:
            await (await client.start("One")).finish()
            await client.start("Two")

    with fleet.api(runs_per_minute=1) as api, pytest.raises(ProblemError) as refused:
        asyncio.run(twice(api))
    assert (refused.value.status, refused.value.code) == (429, "limit_exceeded")
    assert refused.value.limit == "runs_per_minute" and refused.value.retry_after > 0


async def test_another_kind_of_server_is_a_clear_error(model):
    async with Client(model.url, "key") as client:
        with pytest.raises(ProblemError, match="unexpected_response"):
            await client.start("Hello")


@pytest.mark.parametrize(("url", "key"), [("localhost:8000", "k"), ("http://", "k"), ("http://127.0.0.1", "a\nb")])
def test_a_bad_url_or_key_fails_at_once(url, key):
    with pytest.raises(ValueError, match=r"The (URL|key) must"):
        Client(url, key)


@pytest.mark.parametrize(
    "faults",
    [
        [lost_reply, lost_reply],
        [bad_gateway],
        [cut_after(b"\r\n\r\n")],
        [cut_after(b"event: text\nda"), bad_gateway, cut_after(b"event: done\n")],
        [cut_after(b"event: usage\n", silently=True)],
        [byte_by_byte],
    ],
    ids=["lost replies", "502", "only headers", "in mid-frame", "silence", "byte by byte"],
)
async def test_a_bad_network_changes_nothing_and_costs_nothing(api, model, tag, faults):
    model.on(tag, "Un été\n\nentier.")
    async with through_faults(api, *faults, silence=1) as client:
        run = await client.start(tag)
        events = [event async for event in run]
    assert (run.text, run.done.status) == ("Un été\n\nentier.", "completed")
    assert sum(isinstance(event, RunStarted | Done) for event in events) == 2
    assert len(model.requests) == len(api.get("/v1/runs").json()["data"]) == 1


async def test_an_answer_whose_reply_is_lost_counts_once(api, client, fleet, model, tag):
    model.on(tag, ["Before. ", Call("gated", label=tag)], "After.")
    paused = await (await client.start(tag)).finish()
    async with through_faults(api, lost_reply, cut_after(b"\r\n\r\n"), cut_after(b"event: text")) as unlucky:
        rest = await (await unlucky.confirm(paused.id, approve(paused.pending[0]))).finish()
    assert (rest.text, fleet.executions(tag)) == ("After.", ["finished"])


async def test_patience_ends():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        async with Client(f"http://127.0.0.1:{unheard.getsockname()[1]}", "key", patience=0.1) as client:
            with pytest.raises(UnreachableError, match=r"Cannot reach http://127\.0\.0\.1"):
                await client.start("Hello")


async def test_patience_ends_when_streams_open_but_carry_nothing():
    async def empty(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: 6\r\n\r\n: ok\n\n")
        writer.close()

    async with await asyncio.start_server(empty, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with Client(url, "key", patience=0.1) as client:
            with pytest.raises(UnreachableError):
                await client.follow("run_1").finish()


def test_a_run_outlives_a_restart_and_a_death_of_its_gateway(fleet, api, model, tag):
    gates = Gate(), Gate()
    model.on(tag, Say(["One ", gates[0], "two ", gates[1], "three."]))
    gateways = [fleet.gateway("--drain-seconds", 0)]

    async def survive():
        async with Client(gateways[0].url, api.key) as client:
            run = await client.start(tag, disconnect_grace=60)
            events = aiter(run)
            for text, end, gate in zip(("One ", "two "), ("stop", "kill"), gates, strict=True):
                await read_until(events, run, text)
                await asyncio.to_thread(getattr(gateways[-1], end))
                gateways.append(fleet.gateway("--drain-seconds", 0, port=gateways[0].port, wait=False))
                gate.set()
            await read_until(events, run, "three.")
            await events.aclose()
            return await run.finish()

    try:
        run = asyncio.run(survive())
    finally:
        for gateway in gateways:
            gateway.stop()
            fleet.gateways.remove(gateway)
    assert (run.text, run.done.status, len(model.requests)) == ("One two three.", "completed", 1)


async def test_files_and_pages_of_a_thread(api, tag):
    async with Client(api.url, api.key, user="ana") as client, Client(api.url, api.key) as backend:
        file = await client.upload_file("doors.conf", b"Door code 4471", "text/plain")
        assert (await client.list_files()).data == [file]
        document = {"type": "document", "source": {"type": "file", "file_id": file.id}}
        await (await client.start([document], thread_id=tag)).finish()
        newest = await client.get_thread(tag, limit=1)
        (question,) = (await client.get_thread(tag, limit=1, cursor=newest.next_cursor)).messages
        assert (question.content, newest.messages[0].text) == ([document], "OK.")
        assert [thread.user for thread in (await backend.list_threads(all_users=True)).data] == ["ana"]
        assert await client.read_file(file.id) == b"Door code 4471"
        await client.delete_file(file.id)
        assert api.get(f"/v1/files/{file.id}").status_code == 404


async def test_a_run_gathers_its_files_and_omissions_and_tells_of_no_answer(client, model, tag):
    model.on(tag, made_file(model, "totals.csv"), [Think("on and on"), Stop("max_tokens")])
    run = await (await client.start(tag, thread_id=tag)).finish()
    assert [(file.name, await client.read_file(file.id)) for file in run.files] == [("totals.csv", b"a,b\n")]
    assert [one.reason for one in run.omitted] == ["file_lost"]
    assert (await client.get_thread(tag)).messages[0].omitted == run.omitted
    assert (await (await client.start(tag)).finish()).error.reason == "no_answer"


async def test_listings_page_by_themselves_and_take_filters(client, monkeypatch):
    for subject in ("runs", "batches"):
        monkeypatch.setattr(f"regie.client.routes.{subject}.PAGE_SIZE", 2)
    began = datetime.now(UTC) - timedelta(seconds=1)
    batch = await client.create_batch([{"input": "hi", "metadata": {"a=b": number < 3}} for number in range(5)])
    results = [result async for result in client.iter_batch_results(batch.id, wait=True)]
    assert sorted(result.item for result in results) == list("01234")
    found = [run.id async for run in client.iter_runs(metadata={"a=b": True}, since=began, feedback=False)]
    assert sorted(found) == sorted(result.id for result in results if result.item < "3")
    assert [one.total async for one in client.iter_batches()] == [5]
    assert [row.runs async for row in client.iter_usage()] == [5]
    assert "plain" in [agent.name async for agent in client.iter_agents()]
