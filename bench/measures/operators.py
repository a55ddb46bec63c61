"""Listings, usage reports and operators' calls, with a million runs in the database."""

import datetime
from collections.abc import Iterator
from typing import NamedTuple

from bench.report import Plan, Report, amount
from bench.rig import backlog
from bench.rig.client import Exchange, Failure, call
from bench.rig.contenders import Model, Regie, regie
from bench.rig.load import flowing, percentile_ms
from regie.settings import DAY

_TIMES, _MOST_MS = 5, 100
_LARGEST, _TYPICAL, _OPERATOR = "the largest tenant", "a typical tenant", "an operator"
_LISTING, _USAGE, _OPERATING = "listing", "usage report", "other operator's call"
_UNBOUNDED = "whole usage report of the largest tenant"

_RUN_FILTERS = (
    *("", "limit=200", "cursor={deep}", "since={earlier}&until={then}"),
    *("status=completed", "status=failed", "status=queued", "agent=shop", "agent=audit", "agent=audit&status=failed"),
    *("thread_id=chat-1", "metadata=plan=free", "metadata=order=1", "metadata=plan=free&cursor={deep}"),
    *("metadata=plan=free&metadata=order=1", "metadata=plan=pro&status=failed", "metadata=plan=free&agent=audit"),
)
_FRUITLESS_RUN_FILTERS = (
    *("status=waiting", "agent=intern&status=failed", "agent=support&status=queued", "thread_id=none"),
    *("metadata=plan=none", "metadata=plan=free&status=queued", "metadata=plan=free&agent=billing"),
    *("metadata=plan=free&metadata=priority=high", "metadata=trial=yes&status=failed"),
)
_OF_A_TENANT = ("user=user-0", "user=user-0&status=failed", "user=user-0&metadata=order=1")
_FRUITLESS_OF_A_TENANT = ("user=nobody", "agent=intern", "user=user-0&agent=billing", "user=user-0&metadata=plan=pro")
_THREAD_FILTERS = ("user=user-0", "all_users=true", "all_users=true&cursor={recent}", "all_users=true&agent=audit")
_FRUITLESS_THREAD_FILTERS = ("user=user-0&agent=billing", "all_users=true&agent=intern")


class _Call(NamedTuple):
    kind: str
    caller: str
    path: str
    finds: bool | None = None
    """Whether its `data` has anything, if it is known."""
    body: object = None

    def __str__(self) -> str:
        return f"GET {self.path}" if self.body is None else f"POST {self.path} {self.body or ''}".strip()


async def measure(model: Model, plan: Plan) -> Report:
    stored, queued = plan.size((1_000_000, 10_000), (20_000, 500))
    serving = regie(model, max_runs=1, fill=lambda store: backlog.add_ended(store, stored), run_retention=31 * DAY)
    async with serving as server:
        keys = {tenant: await server.new_key(tenant) for tenant in backlog.TENANTS}
        callers = {_LARGEST: keys["tenant-0"], _TYPICAL: keys["tenant-1"]}
        callers[_OPERATOR] = await server.new_key("operators", "admin")
        async with flowing(server, 1):  # It takes the only slot.
            run, *_ = await backlog.add_queued(server.store, keys, queued)
            await server.settle()
            (queue,) = (await call(server.request("/v1/admin/overview", key=callers[_OPERATOR]))).json()["queues"]
            blanks = _moments() | {"run": run}
            answers = [(one, await _ask(server, one, callers, blanks)) for one in _calls()]
        size = await server.database_bytes()

    report = Report(
        conditions=f"{stored:,} ended runs and {queue['depth']:,} queued, of {len(keys)} tenants, in "
        f"{amount(size / 1e6, 'MB')}. {_TIMES} of each call. Each target is for the slowest call's median."
    )
    medians: dict[str, list[float]] = {}
    for one, exchanges in answers:
        times = [exchange.took for exchange in exchanges]
        medians.setdefault(one.kind, []).append(percentile_ms(times, 50))
        report.rows.append({
            "caller": one.caller,
            "call": f"`{one}`",
            "rows": "" if one.finds is None else amount(len(exchanges[0].json()["data"])),
            "median": amount(percentile_ms(times, 50), "ms"),
            "worst": amount(percentile_ms(times, 100), "ms"),
        })  # fmt: skip
    for kind in (_LISTING, _USAGE, _OPERATING):
        report.at_most(f"Slowest {kind}, with {stored:,} stored runs", max(medians[kind]), _MOST_MS, "ms")
    return report


def _calls() -> Iterator[_Call]:
    for caller, path, fruitful, fruitless in (
        (_LARGEST, "/v1/runs?", _RUN_FILTERS + _OF_A_TENANT, _FRUITLESS_RUN_FILTERS + _FRUITLESS_OF_A_TENANT),
        (_LARGEST, "/v1/threads?", _THREAD_FILTERS, _FRUITLESS_THREAD_FILTERS),
        (_TYPICAL, "/v1/runs?", ("", "status=failed", "metadata=plan=free"), ("agent=intern&status=failed",)),
        (_TYPICAL, "/v1/threads?", ("all_users=true",), ()),
        (_OPERATOR, "/v1/admin/runs?", _RUN_FILTERS, _FRUITLESS_RUN_FILTERS),
        (_OPERATOR, "/v1/admin/runs?tenant=tenant-0&", ("agent=shop", "user=user-0"), ("user=nobody",)),
    ):
        for query in (*fruitful, *fruitless):
            yield _Call(_LISTING, caller, f"{path}{query}".removesuffix("?"), query in fruitful)
    yield _Call(_USAGE, _TYPICAL, "/v1/usage?days=30", True)
    for query in ("limit=100", "days=30&limit=100", "days=30&limit=100&cursor={day}"):
        yield _Call(_USAGE, _LARGEST, f"/v1/usage?{query}", True)
    for path in ("overview", "series", "series?minutes=360", "tenants", "tenants?limit=50&search=tenant", "runs/{run}"):
        yield _Call(_OPERATING, _OPERATOR, f"/v1/admin/{path}")
    yield _Call(_OPERATING, _OPERATOR, "/metrics")
    for path in ("tenants/tenant-0/pause", "tenants/tenant-0/resume", "agents/shop/pause", "agents/shop/resume"):
        yield _Call(_OPERATING, _OPERATOR, f"/v1/admin/{path}", body={})
    yield _Call(_OPERATING, _OPERATOR, "/v1/admin/runs/{run}/cancel", body={})
    yield _Call(_OPERATING, _OPERATOR, "/v1/admin/runs/cancel", body={"tenant": "tenant-0"})
    yield _Call(_UNBOUNDED, _LARGEST, "/v1/usage?days=30", True)


def _moments() -> dict[str, object]:
    """Times and cursors within the stored month."""
    now = datetime.datetime.now(datetime.UTC)
    recent, then, earlier = (now - datetime.timedelta(days) for days in (6, 27, 28))
    cursors = {name: int(when.timestamp() * 1e6) for name, when in {"recent": recent, "deep": then}.items()}
    cursors["day"] = int(then.timestamp() // DAY) * 10**10 + 50
    return cursors | {"then": f"{then:%FT%TZ}", "earlier": f"{earlier:%FT%TZ}"}


async def _ask(server: Regie, one: _Call, keys: dict[str, str], blanks: dict[str, object]) -> list[Exchange]:
    request = server.request(one.path.format_map(blanks), one.body, keys[one.caller])
    exchanges = [await call(request) for _ in range(_TIMES)]
    if one.finds is not None and bool(exchanges[0].json()["data"]) != one.finds:
        raise Failure(f"{one} found {'nothing' if one.finds else 'something'}")
    return exchanges
