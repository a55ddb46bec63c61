"""Single requests, each at a usual size and at ten times that."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from bench.report import Plan, Report, amount, shares
from bench.rig.client import Exchange, Request, call, stream
from bench.rig.contenders import Model, Server, regie
from bench.rig.cue import Cue
from bench.rig.documents import run_with_pdf
from bench.rig.load import percentile_ms, repeat
from bench.rig.meter import Meter

_TIMES = 5
_QUESTION = "What does this cost, and is it in stock? " * 10


class _Case(NamedTuple):
    what: str
    size: str
    request: Request
    send: Callable[[Request], Awaitable[Exchange]] = stream


async def measure(model: Model, plan: Plan) -> Report:
    report = Report(
        conditions=f"The median time and the mean CPU of {_TIMES} requests, to their last byte; CPU includes archiving."
    )
    async with regie(model) as server:
        for cases in (_tools, _documents, _long_threads, _many_threads):
            report.rows += [await _time(server, case) async for case in cases(server, plan)]
    # With the default flush, a log of 10,000 events would take minutes to write.
    async with regie(model, flush_seconds=0.0001) as server:
        report.rows += [await _time(server, case) async for case in _replays(server, plan)]
    order = [row["request"] for row in report.rows]
    report.rows.sort(key=lambda row: order.index(row["request"]))
    return report


async def _time(server: Server, case: _Case) -> dict[str, str]:
    await server.settle()
    with Meter(server) as meter:
        exchanges = await repeat(_TIMES, lambda _: case.send(case.request), at_once=1)
        await server.settle()
    by_role = {role: used * 1000 / _TIMES for role, used in meter.roles.items()}
    return {
        "request": case.what,
        "size": case.size,
        "time": amount(percentile_ms([exchange.took for exchange in exchanges], 50), "ms"),
        "CPU": amount(sum(by_role.values()), "ms"),
        "by process": shares(by_role),
    }


async def _tools(server: Server, _: Plan) -> AsyncIterator[_Case]:
    for turns in (12, 120):
        yield _Case("a tool loop", amount(turns, "turns"), server.run(Cue(tool_calls=turns - 1)))
    for characters in (10_000, 100_000, 1_000_000):
        cue = Cue(tool_calls=1, result_characters=characters)
        yield _Case("a tool result (cut at 100,000)", amount(characters, "characters"), server.run(cue))


async def _documents(server: Server, _: Plan) -> AsyncIterator[_Case]:
    for megabytes in (2, 20):
        yield _Case("a run with a PDF", amount(megabytes, "MB"), run_with_pdf(server, megabytes))


async def _long_threads(server: Server, plan: Plan) -> AsyncIterator[_Case]:
    turn, turns = server.run(Cue(), input=f"{_QUESTION}{Cue()}", thread_id="long"), 0
    for messages in plan.size((20, 200, 2000), (20, 200)):
        await repeat(messages // 2 - turns, lambda _: stream(turn), at_once=1)
        yield _Case("reading a thread", amount(messages, "messages"), server.request("/v1/threads/long"), call)
        yield _Case("a turn on a thread", amount(messages, "messages"), turn)
        turns = messages // 2 + _TIMES


async def _many_threads(server: Server, plan: Plan) -> AsyncIterator[_Case]:
    made = 0
    for threads in plan.size((1000, 10_000), (100, 1000)):
        await repeat(
            threads - made, lambda n, first=made: stream(server.run(Cue(), thread_id=str(first + n))), at_once=50
        )
        made = threads
        for listed in ("threads", "runs"):
            yield _Case(f"a page of {listed}", amount(threads, "threads"), server.request(f"/v1/{listed}"), call)


async def _replays(server: Server, plan: Plan) -> AsyncIterator[_Case]:
    for deltas in plan.size((1000, 10_000), (100, 1000)):
        replay = server.request(f"{(await stream(server.run(Cue(deltas, interval_ms=1)))).location}/events")
        events = (await call(replay)).body.count(b"\nevent: ")
        yield _Case("replay of a run", f"{deltas:,} deltas in {events:,} events", replay)
