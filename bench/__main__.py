"""`python -m bench [MEASURE ...]`."""

import gc
import importlib
import resource
from typing import Annotated

import typer
import uvloop

from bench import measures, pages, results, tables
from bench.report import Plan, Report, Verdict
from bench.rig.client import Failure
from bench.rig.contenders import paced_model

_CHOICES = f"Sets: {', '.join(measures.SETS)}, all. Measures: {', '.join(measures.ALL)}."


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"{_CHOICES} By default, core.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Smaller sizes and fewer rounds.")] = False,
    alone: Annotated[bool, typer.Option("--alone", help="Régie without its peers.")] = False,
    seconds: Annotated[float | None, typer.Option(min=1, help="The length of each steady window.")] = None,
    scene: Annotated[list[str] | None, typer.Option(help="Only this scene of neighbours. May be repeated.")] = None,
    items: Annotated[list[int] | None, typer.Option(min=1, help="The size of a batch. May be repeated.")] = None,
    store: Annotated[
        bool | None,
        typer.Option(help="Keep the results and rewrite the docs. By default, if no other option is given."),
    ] = None,
) -> None:
    """Measure Régie. The exit status is 1 if a measure could not finish; a missed target is only reported."""
    plan = Plan(quick, alone, seconds, tuple(scene or ()), tuple(items or ()))
    chosen, failed = _expand(names or ["core"]), False
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.disable()  # Its pauses would count against the server.
    for name in chosen:
        recorder = results.Recorder(f"python -m bench {name}{plan.options}")
        result = recorder.result(uvloop.run(_take(name, plan)))
        print(tables.details(result), tables.verdicts(result.report.verdicts), sep="\n\n", flush=True)
        failed |= not result.report.rows
        if store or (store is None and plan == Plan()):
            results.save(name, result)
            pages.rewrite(results.load())
        gc.collect()
    raise typer.Exit(int(failed))


def _expand(names: list[str]) -> list[str]:
    meanings = {**measures.SETS, "all": measures.ALL} | {name: (name,) for name in measures.ALL}
    try:
        return [measure for name in names for measure in meanings[name.strip().lower()]]
    except KeyError as unknown:
        raise typer.BadParameter(f"there is no {unknown}. {_CHOICES}") from None


async def _take(name: str, plan: Plan) -> Report:
    module = importlib.import_module(f"bench.measures.{name}")
    print(f"\n## {name}: {module.__doc__}\n", flush=True)
    try:
        async with paced_model() as model:
            return await module.measure(model, plan)
    except* (Failure, OSError) as errors:
        cause = repr(errors.exceptions[0])
    return Report(verdicts=[Verdict(f"`{name}`", "did not finish", "finishes", met=False)], conditions=cause)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app()
