"""The calls behind the console and `regie status`, on a full store."""

from bench.report import Plan, Report, amount
from bench.rig import backlog
from bench.rig.client import call
from bench.rig.contenders import AGENT, Model, Regie, regie
from bench.rig.load import flowing, percentile_ms, repeat

_TIMES = 20
_TENANT = backlog.TENANTS[0]
_PATHS = (
    "/v1/admin/overview",
    "/v1/admin/series",
    "/v1/admin/series?minutes=360",
    "/v1/admin/tenants",
    "/v1/admin/tenants?limit=50&search=tenant",
    "/v1/admin/runs",
    "/v1/admin/runs?status=queued",
    "/v1/admin/runs?status=failed",
    f"/v1/admin/runs?tenant={_TENANT}&agent={AGENT}",
    f"/v1/admin/runs?tenant={_TENANT}&user=nobody",
    "/v1/admin/runs/{run}",
    "/metrics",
)


async def measure(model: Model, plan: Plan) -> Report:
    stored, queued = plan.size((100_000, 10_000), (5000, 500))
    async with regie(model, max_runs=1) as server:
        admin = await server.new_key("operators", "admin")
        keys = {tenant: await server.new_key(tenant) for tenant in backlog.TENANTS}
        async with flowing(server, 1):  # It takes the only slot.
            await backlog.add(server.store, keys, stored, cancelled=True)
            run, *_ = await backlog.add(server.store, keys, queued, cancelled=False)
            took = {path: await _time(server, path.format(run=run), admin) for path in _PATHS}
            (queue,) = (await call(server.request("/v1/admin/overview", key=admin))).json()["queues"]

    rows = [
        {
            "call": f"`GET {path}`",
            "median": amount(percentile_ms(times, 50), "ms"),
            "worst": amount(max(times) / 1000, "ms"),
        }
        for path, times in took.items()
    ]
    report = Report(
        rows=rows,
        conditions=f"{stored:,} ended runs and {queue['depth']:,} queued, of {len(keys)} tenants. "
        f"{_TIMES} of each call. The runs were admitted through the store, "
        "and the ended ones were cancelled before they started.",
    )
    report.at_most(
        f"Slowest operator's call, with {stored:,} stored runs", max(map(max, took.values())) / 1000, 100, "ms"
    )
    return report


async def _time(server: Regie, path: str, key: str) -> list[int]:
    return [
        exchange.took for exchange in await repeat(_TIMES, lambda _: call(server.request(path, key=key)), at_once=1)
    ]
