"""`python -m bench [MEASURE ...]`."""

import argparse
import gc
import importlib
import resource

import uvloop

from bench import measures, tables
from bench.report import Plan, Report
from bench.rig.contenders import paced_model


async def take(name: str, plan: Plan) -> Report:
    module = importlib.import_module(f"bench.measures.{name}")
    print(f"\n## {name}: {module.__doc__}\n", flush=True)
    async with paced_model() as model:
        return await module.measure(model, plan)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument("measures", nargs="*", default=measures.DEFAULT)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--seconds", type=float)
    arguments = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.freeze()
    for name in arguments.measures:
        print(tables.in_full(uvloop.run(take(name, Plan(arguments.quick, arguments.alone, arguments.seconds)))))


main()
