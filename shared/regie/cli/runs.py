"""`regie runs`."""

import re
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from regie.cli.shell import Json, Name, print_json, print_table, with_store
from regie.cli.terminal import printable

if TYPE_CHECKING:
    from regie.store import Store
    from regie.store.operators import RunReport, Selection
    from regie.wire.views import RunView

app = typer.Typer(help="List, inspect and cancel runs, across tenants.", no_args_is_help=True)

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_PAGE = 200


def _time(given: str) -> datetime:
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?) *([smhd])", given.strip().lower()):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        return datetime.fromisoformat(given.strip().upper())
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            "give an age, such as 90s, 15m, 2h or 1d, or a time, such as 2027-01-02T15:04"
        ) from None


Time = Annotated[datetime | None, typer.Option(parser=_time, metavar="WHEN", help="An age (15m), or a time in UTC.")]
ThreadId = Annotated[str | None, typer.Option("--thread", metavar="ID")]
Metadata = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="May be given several times.")]
Score = Annotated[float | None, typer.Option(metavar="N", help="A bound on the score of a run's feedback.")]


@app.command("list")
def list_runs(
    context: typer.Context,
    tenant: Name = None,
    agent: Name = None,
    user: Name = None,
    status: Name = None,
    thread_id: ThreadId = None,
    metadata: Metadata = None,
    since: Time = None,
    until: Time = None,
    min_score: Score = None,
    max_score: Score = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N")] = 20,
    json: Json = False,
) -> None:
    """List runs, newest first."""
    selection = selection_of(context)
    found = with_store(lambda store: _newest(store, selection, limit))
    if json:
        print_json(found)
        return
    print_table(
        ("run", "created (utc)", "tenant", "user", "agent", "status", "reason", "cost"),
        (
            (run.id, _clock(run.created_at), run.tenant, run.user or "-", run.agent, run.status, _why(run), _cost(run))
            for run in found
        ),
    )


@app.command()
def show(run: str, json: Json = False) -> None:
    """Show one run, with its timeline."""
    from regie.store import operators

    (print_json if json else _print_report)(with_store(lambda store: operators.report(store, run)))


@app.command()
def cancel(
    context: typer.Context,
    runs: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...")] = None,
    tenant: Name = None,
    agent: Name = None,
    user: Name = None,
    status: Name = None,
    thread_id: ThreadId = None,
    metadata: Metadata = None,
    since: Time = None,
    until: Time = None,
    everything: Annotated[bool, typer.Option("--all", help="Every run of every tenant.")] = False,
) -> None:
    """Cancel the runs that are named, or all that match the filters and have not ended."""
    from regie.store import operators

    selection = selection_of(context)
    if [bool(runs), not selection.is_everything, everything].count(True) != 1:
        raise typer.BadParameter("give one of these: runs' ids, filters, or --all")
    count = with_store(
        lambda store: operators.cancel(store, runs) if runs else operators.cancel_selected(store, selection)
    )
    print(f"Cancelled {count} {'run' if count == 1 else 'runs'}.")


def selection_of(context: typer.Context) -> "Selection":
    from pydantic import ValidationError

    from regie.store.operators import Selection

    try:
        return Selection.model_validate({name: value for name, value in context.params.items() if value is not None})
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        option = f"--{fault['loc'][0]}".removesuffix("_id").replace("_", "-") if fault["loc"] else None
        raise typer.BadParameter(fault["msg"].removeprefix("Value error, "), param_hint=option) from None


async def _newest(store: "Store", selection: "Selection", limit: int) -> "list[RunView]":
    from regie.store import operators

    found: list[RunView] = []
    cursor = None
    while True:
        page = await operators.find(store, selection, min(limit - len(found), _PAGE), cursor)
        found += page.data
        if len(found) == limit or not page.next_cursor:
            return found
        cursor = page.next_cursor


def _print_report(report: "RunReport") -> None:
    run, usage = report.run, report.run.usage
    facts = {
        "run": run.id,
        "status": f"{run.status} ({_why(run)})" if run.error or run.stop_reason else run.status,
        "error": run.error and run.error.message,
        "pending": ", ".join(call.name for call in run.pending),
        "agent": run.agent,
        "tenant": run.tenant,
        "user": run.user,
        "thread": run.thread_id,
        "key": report.key,
        "created": f"{_clock(run.created_at)} UTC",
        "tokens": f"{usage.input_tokens} in, {usage.output_tokens} out, "
        f"{usage.cache_read_input_tokens} cache read, {usage.cache_creation_input_tokens} cache write",
        "cost": _cost(run),
        "feedback": run.feedback and f"{run.feedback.score} {run.feedback.comment or ''}",
    }
    for name, fact in facts.items():
        if fact:
            print(f"{name:<8} {' '.join(printable(fact).split())}")
    print()
    print_table(
        ("after", "what", "detail"),
        (
            (f"{max((step.at - run.created_at).total_seconds(), 0):.3f} s", step.what, step.detail)
            for step in report.timeline
        ),
    )
    if run.text:
        print(f"\n{printable(run.text)}")


def _why(run: "RunView") -> str:
    return run.error.reason if run.error else run.stop_reason or "-"


def _cost(run: "RunView") -> str:
    return f"{'~' if run.usage.estimated else ''}${run.usage.cost_usd:.4f}"


def _clock(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M:%S}"
