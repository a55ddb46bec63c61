"""How long one call of each Lua script holds Redis, on the worst input that it can get."""

import asyncio
import statistics
from collections.abc import Callable, Iterable

from bench.report import Plan, Report, amount
from bench.rig.contenders import Model
from regie.live.steps import Draft, Events, Step
from tests.store import driver
from tests.store.driver import Driver, Lease, Viewer

_MOST_MS = 20
_LARGE_FRAME = f'event: progress\ndata: "{"x" * 256 * 1024}"\n\n'
_LIMITS = ("runs_per_minute", "max_running", "max_queued", "max_streams")
_ROOMY = {prefix + name: 10**6 for prefix in ("", "user_") for name in _LIMITS}

Action = Callable[[], object]


async def measure(_: Model, plan: Plan) -> Report:
    return await asyncio.to_thread(_measure, plan)


def _measure(plan: Plan) -> Report:
    rounds, slowest = plan.size(3, 1), []
    report = Report(
        conditions="Each figure is the CPU time of Redis's main thread for the longest call, with the reading of its "
        f"request and the writing of its reply, and the median of {rounds} rounds."
    )
    with driver.new_driver() as store:
        for case, size in _CASES:
            found = [_calls(store, case, size // plan.size(1, 20)) for _ in range(rounds)]
            longest = statistics.median(max(ms for _, ms in calls) for calls in found)
            slowest.append(longest)
            report.rows.append({
                "input": case.__doc__.format(amount(size // plan.size(1, 20))),
                "scripts": ", ".join(dict.fromkeys(f"`{name}`" for name, _ in found[0])),
                "calls": amount(len(found[0])),
                "longest": amount(longest, "ms"),
            })  # fmt: skip
    report.at_most("Longest script, on its worst input", max(slowest), _MOST_MS, "ms")
    return report


def _calls(store: Driver, case: Callable[[Driver, int], Action], size: int) -> list[tuple[str, float]]:
    store.reset()
    store.set_limits("acme", **_ROOMY)
    action = case(store, size)
    with store.timing() as calls:
        action()
    return calls


def _watched(store: Driver, count: int, **request: object) -> list[str]:
    """The dearest kind of run: it has a user, a thread and a viewer."""
    return [
        store.admit(**{"user": f"u{n}", "thread": "t", "viewer": Viewer("g", str(n)), **request}) for n in range(count)
    ]


def _claim_all(store: Driver) -> list[Lease]:
    leases = []
    while more := store.claim(limit=1000):
        leases += more
    return leases


def _write(store: Driver, leases: list[Lease], *steps: Step, texts: Iterable[str] = ()) -> None:
    store.write_batch([(lease, lease.writes + 1, steps, texts) for lease in leases])
    for lease in leases:
        lease.writes += 1


def _answering(store: Driver, count: int, **request: object) -> list[Lease]:
    """Runs that are 45 s into an answer, just before its next draft."""
    _watched(store, count, **request)
    _write(store, leases := _claim_all(store), driver.open_turn(), Draft("A few words. " * 1500))
    for lease in leases:
        store.write(lease, *[driver.say("A few words. ")] * 199)
    return leases


def _sweep(store: Driver) -> None:
    while store.sweep().more:
        pass


def _claim(store: Driver, size: int) -> Action:
    """{} runs are claimed"""
    _watched(store, size)
    return lambda: _claim_all(store)


def _open(store: Driver, size: int) -> Action:
    """{} runs open a model call"""
    _watched(store, size)
    leases = _claim_all(store)
    return lambda: _write(store, leases, driver.open_turn())


def _finish(store: Driver, size: int) -> Action:
    """{} runs finish, each with another behind it on its thread"""
    leases = _answering(store, size)
    for number in range(size):
        store.admit(user=f"u{number}", thread="t")
    return lambda: _write(store, leases, driver.note("answer"), driver.close_turn(1), driver.complete())


def _tools(store: Driver, size: int) -> Action:
    """One run writes {} steps"""
    _watched(store, 1)
    leases = _claim_all(store)
    return lambda: _write(store, leases, *[driver.start_tool()] * size)


def _leave(store: Driver, size: int) -> Action:
    """{} viewers leave in mid-answer, with no grace"""
    _answering(store, size, grace=False)
    return lambda: (store.leave(*(Viewer("g", str(number)) for number in range(size))), _sweep(store))


def _lose_gateway(store: Driver, size: int) -> Action:
    """A gateway with {} viewers is lost"""
    _watched(store, size)
    store.lapse_gateway("g")
    return lambda: _sweep(store)


def _take_over(store: Driver, size: int) -> Action:
    """{} answers of 45 s are taken over"""
    for lease in _answering(store, size):
        store.lapse_lease(lease.run)
    return lambda: _sweep(store)


def _cancel(store: Driver, size: int) -> Action:
    """{} answers of 45 s are cancelled"""
    leases = _answering(store, size)
    return lambda: store.cancel(*(lease.run for lease in leases))


def _interrupt(store: Driver, size: int) -> Action:
    """An interrupt on a line of {}, whose history is then read"""
    _watched(store, size, user="u")

    def interrupt_and_read() -> None:
        store.admit(user="u", thread="t", if_busy="interrupt")
        store.do_chores()
        store.history("acme", "u", "t")

    return interrupt_and_read


def _erase(store: Driver, size: int) -> Action:
    """A thread with a line of {} is erased"""
    _watched(store, size, user="u")
    return lambda: store.erase_thread("acme", "u", "t")


def _budget(store: Driver, size: int) -> Action:
    """{} runs that a budget held are let go"""
    store.set_limits("acme", daily_budget=150)
    _watched(store, size)
    _write(store, _claim_all(store), driver.open_turn(100))
    return lambda: (store.set_limits("acme", daily_budget=10**9), store.do_chores())


def _provider(store: Driver, size: int) -> Action:
    """{} runs are held for the provider, and let go"""
    _watched(store, 4, user="u", thread=None)
    lucky, *turned_away = _claim_all(store)
    _write(store, [lucky, *turned_away], driver.open_turn())
    _write(store, turned_away, *driver.rate_limited())
    for _ in range(size):
        store.admit(user="u")
    return lambda: (store.claim(), _claim_in_vain(store, size), store.write(lucky, driver.accepted()), _sweep(store))


def _parked(store: Driver, size: int) -> Action:
    """{} runs are parked at their user's limit, and let go"""
    store.set_limits("acme", user_max_running=1)
    _watched(store, size, user="u", thread=None)

    def park_and_let_go() -> None:
        _claim_in_vain(store, size)
        store.set_limits("acme", user_max_running=size)
        store.do_chores()
        _claim_all(store)

    return park_and_let_go


def _claim_in_vain(store: Driver, size: int) -> None:
    for _ in range(size // 20):
        store.claim()


def _positions(store: Driver, size: int) -> Action:
    """Positions of runs of {} tenants"""
    runs = [store.admit(f"t{n}", "u", viewer=Viewer("g", str(n)) if n % 2 else None) for n in range(size)]
    return lambda: store.positions(runs)


def _archive(store: Driver, size: int) -> Action:
    """{} ended runs are archived"""
    _watched(store, size)
    _write(store, _claim_all(store), driver.open_turn(), driver.close_turn(1), driver.complete())
    return store.catch_up


def _read(store: Driver, size: int) -> Action:
    """A log of {} frames of 256 KiB is read"""
    (run,), leases = _watched(store, 1), _claim_all(store)
    for _ in range(size):
        _write(store, leases, Events([_LARGE_FRAME]))
    return lambda: [store.script("read_log", {"run": run, "after": after}) for after in range(size)]


def _read_small(store: Driver, size: int) -> Action:
    """A log of {} deltas is read"""
    (run,), leases = _watched(store, 1), _claim_all(store)
    _write(store, leases, *[driver.say("A word")] * size)
    return lambda: store.read(run)


def _renew(store: Driver, size: int) -> Action:
    """{} leases are renewed"""
    _watched(store, size)
    leases = _claim_all(store)
    return lambda: store.renew(leases)


def _restore(store: Driver, size: int) -> Action:
    """The limits of {} tenants are copied into an empty Redis"""
    for number in range(size):
        store.set_limits(f"t{number}", max_running=1)
    store.wipe()
    return store.restore


def _heartbeat(store: Driver, size: int) -> Action:
    """Among {} workers of 100 agents, one reports, and a run meets a full queue"""
    agents = [f"agent-{number}" for number in range(100)]
    for number in range(size):
        store.add_worker(f"w{number}", agents, 200)
    store.set_limits("acme", max_queued=0, user_max_queued=0)
    return lambda: (store.add_worker("w0", agents, 200), store.admit(user="u", agent=agents[-1]))


_CASES = (
    *((_claim, 500), (_open, 100), (_finish, 100), (_tools, 256), (_leave, 500), (_lose_gateway, 500)),
    *((_take_over, 200), (_cancel, 200), (_interrupt, 2000), (_erase, 2000)),
    *((_budget, 5000), (_provider, 5000), (_parked, 5000), (_positions, 1000), (_positions, 10_000)),
    *((_archive, 500), (_read, 32), (_read_small, 2000), (_renew, 500), (_restore, 500), (_heartbeat, 200)),
)
