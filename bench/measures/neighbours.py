"""What one tenant's worst behaviour does to another, who chats."""

from bench.report import Plan, Report, amount
from bench.rig.client import Failure
from bench.rig.contenders import Model
from bench.rig.load import percentile_ms
from bench.rig.neighbourhood import CHATS_A_SECOND, SLOTS, Harm, Neighbour, neighbourhood
from bench.rig.scenes import SCENES


async def measure(model: Model, plan: Plan) -> Report:
    if unknown := set(plan.scenes) - set(SCENES):
        raise Failure(f"there is no scene {', '.join(unknown)}. Scenes: {', '.join(SCENES)}.")
    report = Report(
        conditions=f"Two workers of {SLOTS} slots. The second tenant starts {CHATS_A_SECOND} chats a second, each on a "
        "new thread. A chat that is taken over waits for a lease, and its first delta is left out."
    )
    harms = []
    async with neighbourhood(model) as server:
        for name in plan.scenes or SCENES:
            play, size, is_allowed_tenfold = SCENES[name]
            for times in (1, 10) if is_allowed_tenfold and not plan.quick else (1,):
                await play(neighbour := await Neighbour.move_in(server), size * times)
                harms.append(harm := neighbour.harm)
                row = {"scene": f"`{name}`", "size": amount(size * times), "of": play.__doc__, **_columns(harm)}
                report.rows.append(row)
                print(*row.values(), sep=" | ", flush=True)
                await server.await_workers()
                await server.settle()

    slowest = max(percentile_ms(harm.first_deltas, 99) for harm in harms)
    report.at_most("Failed chats beside a bad neighbour", sum(harm.failures for harm in harms), 0)
    report.at_most("p99 of their first delta, in the worst scene", slowest, 250, "ms")
    report.at_most("Longest script in any scene", max(harm.longest_call[0] for harm in harms) / 1000, 20, "ms")
    return report


def _columns(harm: Harm) -> dict[str, str]:
    microseconds, script = harm.longest_call
    return {
        "chats": amount(harm.chats),
        "failed": amount(harm.failures),
        "taken over": amount(harm.taken_over),
        "first delta, p50": amount(percentile_ms(harm.first_deltas, 50), "ms"),
        "p99": amount(percentile_ms(harm.first_deltas, 99), "ms"),
        "longest script": f"{amount(microseconds / 1000, 'ms')} `{script}`" if script else "under 1 ms",
        "sent to Redis": amount(harm.bytes_to_redis / 1e6, "MB"),
    }
