"""`regie notices`."""

from typing import Annotated

import typer

from regie.cli.shell import Json, print_json, print_table, tenant_name, with_store

app = typer.Typer(help="Show and replay the notices that webhooks and hooks have not taken.", no_args_is_help=True)

Tenant = Annotated[str | None, typer.Option(parser=tenant_name, metavar="NAME")]


@app.command("list")
def list_notices(
    tenant: Tenant = None, limit: Annotated[int, typer.Option(min=1, max=10_000)] = 50, json: Json = False
) -> None:
    """Show the notices whose last attempt failed, newest first."""
    from regie.store import notices

    page = with_store(lambda store: notices.failed(store, tenant, limit))
    if json:
        return print_json(page.data)
    rows = []
    for one in page.data:
        following = f"{one.next_attempt_at:%F %T}" if one.next_attempt_at else "given up"
        rows.append((one.id, f"{one.kind} of {one.receiver}", one.run_id, one.type, one.attempts, following, one.error))
    return print_table(("id", "for", "run", "type", "attempts", "next (utc)", "error"), rows)


@app.command()
def replay(ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None, tenant: Tenant = None) -> None:
    """Try failed notices again now, and for another day: these, a tenant's, or all."""
    from regie.store import notices

    count = with_store(lambda store: notices.replay(store, tenant, ids or None))
    print(f"Replaying {count} notice{'' if count == 1 else 's'}.")
