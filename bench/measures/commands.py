"""The command line, from its start to its end."""

import sys

from bench.report import Plan, Report, amount
from bench.rig.contenders import Model, regie
from bench.rig.cue import microseconds
from bench.rig.load import percentile_ms
from bench.rig.processes import Group
from regie.runtime import children

_COMMANDS = {
    "python -c pass": (sys.executable, "-c", "pass"),
    "python -c 'from regie import Agent'": (sys.executable, "-c", "from regie import Agent"),
    **{f"regie {words}": (*children.REGIE, *words.split()) for words in ("--help", "keys list", "status")},
}


async def measure(model: Model, plan: Plan) -> Report:
    times = plan.size(5, 1)
    report = Report(conditions=f"The median of {times}.")
    async with regie(model) as server:
        for name, command in _COMMANDS.items():
            took = [await _time(server.group, command) for _ in range(times)]
            report.rows.append({"command": f"`{name}`", "time": amount(percentile_ms(took, 50), "ms")})
    return report


async def _time(group: Group, command: tuple[str, ...]) -> int:
    started = microseconds()
    await group.output_of(*command)
    return microseconds() - started
