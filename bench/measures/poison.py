"""How much later 200 ordinary runs end, when the tool of one more kills its worker every time."""

import asyncio
from collections import Counter

from bench.report import Plan, Report, amount
from bench.rig.contenders import Model
from bench.rig.cue import Cue
from bench.rig.neighbourhood import Neighbour, neighbourhood

_ORDINARY = Cue(deltas=100, tool_calls=6, result_characters=2000)
_POISON = Cue(tool_calls=1, result_characters=1000)


async def measure(model: Model, plan: Plan) -> Report:
    count, lengths, failed = plan.size(200, 20), {}, 0
    report = Report(
        conditions="Two workers with the default lease, each started again at once when it dies. An ordinary run has "
        "six tool turns of 2 s, and then an answer of 2 s. The poisonous run comes a second after the last of them."
    )
    async with neighbourhood(model) as server:
        for poisons in (0, 1):
            ordinary, poisoner = await Neighbour.move_in(server), await Neighbour.move_in(server)
            await ordinary.submit(count, _ORDINARY, agent="dawdler")
            await asyncio.sleep(1)
            await poisoner.submit(poisons, _POISON, agent="crasher")
            rows = await ordinary.rows("status, extract(epoch FROM ended_at - created_at)::float")
            verdicts = await poisoner.rows("error")
            lengths[poisons] = sorted(seconds for _, seconds in rows)
            statuses = Counter(status for status, _ in rows)
            failed += count - statuses["completed"]
            report.rows.append({
                "poisonous run": ", ".join(f"`{error}`" for (error,) in verdicts) or "none",
                "workers killed": amount(len(list(server.group.folder.glob("run_*")))),
                "ordinary runs": ", ".join(f"{number} {status}" for status, number in statuses.items()),
                "their median length": amount(lengths[poisons][count // 2], "s"),
                "longest": amount(lengths[poisons][-1], "s"),
            })  # fmt: skip
    report.at_least("Poisonous runs that failed with `worker_crashed`", verdicts.count(("worker_crashed",)), 1)
    report.at_most("Ordinary runs that failed beside it", failed, 0)
    report.at_most("Their longest, less their shortest without it", lengths[1][-1] - lengths[0][0], 60, "s")
    return report
