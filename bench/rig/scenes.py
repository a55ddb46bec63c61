"""What a bad neighbour does. Each scene takes a size, which its docstring describes, and checks that it took place."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from sqlalchemy import text

from bench.rig import backlog
from bench.rig.client import Exchange, Failure, Request, Stream, call, stream
from bench.rig.cue import ENDLESS, Cue
from bench.rig.load import count_outcomes, repeat
from bench.rig.neighbourhood import LEAST_SECONDS, Neighbour
from regie.live import runs
from regie.store import tenants
from tests.support.samples import pdf

_USAGE = text("""
    INSERT INTO regie_usage (day, tenant, owner, key_id, user_name, runs, estimates, input_tokens, output_tokens,
        cache_creation_input_tokens, cache_read_input_tokens, cost_nanousd)
    SELECT (now() AT TIME ZONE 'UTC')::date - days, :tenant, md5(:salt || n), 'key', 'user-' || n, 1, 0, 9, 9, 0, 0, 9
    FROM generate_series(0, 29) AS days, generate_series(1, 10000) AS n
""")


async def rate_limited(neighbour: Neighbour, size: int) -> None:
    """Background runs that keep getting 429"""
    async with neighbour.watched():
        ids = await neighbour.submit(size, Cue(is_refused=1))
        await asyncio.sleep(LEAST_SECONDS)
    await runs.cancel(neighbour.store.live, ids)
    await _expect(neighbour, cancelled=size)


async def crash(neighbour: Neighbour, size: int) -> None:
    """Runs of six tool turns, beside one whose tool kills two workers"""
    async with neighbour.watched():
        await neighbour.submit(size, Cue(tool_calls=6, result_characters=300), agent="dawdler")
        await neighbour.submit(1, Cue(tool_calls=1, result_characters=2), agent="crasher")
        await _expect(neighbour, completed=size + 1)


async def takeover(neighbour: Neighbour, size: int) -> None:
    """Answers in full flow, when a tool kills a worker"""
    async with neighbour.watched():
        await neighbour.submit(size, Cue(deltas=300))
        await asyncio.sleep(3.5)
        await neighbour.submit(1, Cue(tool_calls=1, result_characters=1), agent="crasher")
        await _expect(neighbour, completed=size + 1)


async def results(neighbour: Neighbour, size: int) -> None:
    """Turns at once that return four PDFs of 14 MB"""
    async with neighbour.watched():
        await neighbour.submit(size, Cue(tool_calls=1), agent="printer")
        await _expect(neighbour, completed=size)


async def uploads(neighbour: Neighbour, size: int) -> None:
    """Uploads of 24 MB with one token"""
    upload = _upload(neighbour, await neighbour.token(), 23_990_000)
    async with neighbour.watched():
        statuses = Counter(await repeat(size, lambda _: _status(upload), at_once=2))
    if statuses[200] != min(size, 21):
        raise Failure(f"the uploads were answered with {statuses}")


async def thread(neighbour: Neighbour, size: int) -> None:
    """Reads at once of a thread with 162 MB of files"""
    token = await neighbour.token()
    upload = _upload(neighbour, token, 18_000_000)
    for _ in range(9):
        document = {"type": "document", "source": {"type": "file", "file_id": (await call(upload)).json()["id"]}}
        await stream(neighbour.run(Cue(), token, thread_id="t", input=[document, {"type": "text", "text": str(Cue())}]))
    async with neighbour.watched():
        for path in ("/v1/threads/t", "/v1/ai-sdk/shop/t"):
            await _all_at_once([neighbour.request(path, key=token)] * size)


async def client(neighbour: Neighbour, size: int) -> None:
    """Client results of 30 MB at once"""
    answers = []
    for _ in range(size):
        paused = await call(neighbour.run(Cue(tool_calls=1), agent="asker", mode="wait"))
        decisions = [{"id": paused.json()["pending"][0]["id"], "result": "x" * 30_000_000}]
        answers.append(neighbour.request(f"/v1/runs/{paused.json()['id']}/confirm", {"decisions": decisions}))
    async with neighbour.watched():
        await _all_at_once(answers)
        await _expect(neighbour, completed=size)


async def interrupt(neighbour: Neighbour, size: int) -> None:
    """Runs in one thread's line, and then an interrupt"""
    async with neighbour.watched():
        await neighbour.submit(size, Cue(deltas=ENDLESS), thread_id="t")
        await stream(neighbour.run(Cue(), thread_id="t", if_busy="interrupt"))
        await _expect(neighbour, cancelled=size, completed=1)


async def positions(neighbour: Neighbour, size: int) -> None:
    """Tenants in a queue where 1,000 streams wait, and then leave"""
    keys = {f"{neighbour.tenant}-{number}": neighbour.key for number in range(size)}
    others = await backlog.add_queued(neighbour.store, keys, size, "sleeper")
    await neighbour.store.archiver.catch_up()
    request = neighbour.run(Cue(), agent="sleeper", disconnect_grace=0)
    async with neighbour.watched():
        streams = await repeat(1000, lambda _: _admitted(request))
        await asyncio.sleep(LEAST_SECONDS)
        for waiting in streams:
            waiting.hang_up()
        await _expect(neighbour, cancelled=len(streams))
    await runs.cancel(neighbour.store.live, others)


async def usage(neighbour: Neighbour, size: int) -> None:
    """Whole usage reports at once, of 10,000 users and 30 days"""
    async with neighbour.store.db.transaction() as transaction:
        await transaction.execute(_USAGE.bindparams(tenant=neighbour.tenant, salt=neighbour.tenant))
    async with neighbour.watched():
        await _all_at_once([neighbour.request("/v1/usage?days=30")] * size)


async def polls(neighbour: Neighbour, size: int) -> None:
    """Listings with one token, 20 at a time"""
    listing = neighbour.request("/v1/threads", key=await neighbour.token())
    async with neighbour.watched():
        statuses = Counter(await repeat(size, lambda _: _status(listing)))
    if statuses != Counter({200: min(size, 600), 429: max(size - 600, 0)}):
        raise Failure(f"the listings were answered with {statuses}")


async def missing(neighbour: Neighbour, size: int) -> None:
    """Queued runs whose records are missing"""
    live = neighbour.store.live
    await tenants.set_tenant_paused(neighbour.store, neighbour.tenant, True)
    ids = await neighbour.submit(size, Cue())
    await neighbour.store.archiver.catch_up()
    await live.command("DEL", *map(live.keys.run, ids))
    async with neighbour.watched():
        await tenants.set_tenant_paused(neighbour.store, neighbour.tenant, False)
        await stream(neighbour.run(Cue()))


async def parked(neighbour: Neighbour, size: int) -> None:
    """One user's runs of a paused agent, and then one of another"""
    await tenants.set_limits(neighbour.store, neighbour.tenant, _ROOMY_USERS)
    token = await neighbour.token()
    async with neighbour.watched():
        streams = await repeat(size, lambda _: _admitted(neighbour.run(Cue(), token, agent="sleeper")))
        await stream(neighbour.run(Cue(), token))
    for waiting in streams:
        waiting.hang_up()
    await count_outcomes(streams)


async def users(neighbour: Neighbour, size: int) -> None:
    """Users who come, ask once and go, 20 at a time"""

    async def visit(number: int) -> None:
        await stream(neighbour.run(Cue(), await neighbour.token(f"user-{number}"), thread_id="t"))

    async with neighbour.watched():
        await repeat(size, visit)


_ROOMY_USERS = dict.fromkeys(("user_max_queued", "user_max_streams", "user_runs_per_minute"), 1000)


class Scene(NamedTuple):
    play: Callable[[Neighbour, int], Awaitable[None]]
    size: int
    is_allowed_tenfold: bool = True


_ALL = (
    *(Scene(rate_limited, 1), Scene(results, 1), Scene(uploads, 25), Scene(thread, 6), Scene(client, 1)),
    *(Scene(interrupt, 2000, False), Scene(positions, 1000), Scene(usage, 1), Scene(polls, 600), Scene(missing, 1)),
    *(Scene(parked, 25), Scene(users, 100), Scene(crash, 100), Scene(takeover, 200, False)),
)
SCENES = {scene.play.__name__: scene for scene in _ALL}


async def _expect(neighbour: Neighbour, **statuses: int) -> None:
    if (found := Counter(error or status for status, error in await neighbour.rows("status, error"))) != statuses:
        raise Failure(f"the neighbour's runs ended as {dict(found)}, and not as {statuses}")


async def _admitted(request: Request) -> Stream:
    waiting = await Stream().send(request)
    while not waiting.status:
        await asyncio.sleep(0.01)
    if waiting.status != 200:
        raise Failure(f"a run was refused with {waiting.status}")
    return waiting


async def _status(request: Request) -> int:
    return (await (await Exchange().send(request)).end()).status


async def _all_at_once(requests: list[Request]) -> None:
    async def one(number: int) -> None:
        (await call(requests[number])).body.clear()

    await repeat(len(requests), one, at_once=len(requests))


def _upload(neighbour: Neighbour, token: str, size: int) -> Request:
    boundary = "a-boundary-that-no-file-holds"
    head = f'--{boundary}\r\ncontent-disposition: form-data; name="file"; filename="a.pdf"\r\n\r\n'
    form = head.encode() + pdf(padding=size) + f"\r\n--{boundary}--\r\n".encode()
    port = neighbour.request("/").port
    return Request.with_content(port, "/v1/files", form, token, f"multipart/form-data; boundary={boundary}")
