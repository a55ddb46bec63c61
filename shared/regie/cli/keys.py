"""`regie keys`."""

import time
from typing import Annotated

import typer

from regie.cli.shell import print_table, tenant_name, with_store
from regie.errors import SetupError

app = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)


@app.command()
def create(
    tenant: Annotated[str, typer.Option(parser=tenant_name, metavar="NAME", help="Made on first use.")],
    admin: Annotated[bool, typer.Option("--admin", help="Also reaches the console and every tenant's runs.")] = False,
    monitor: Annotated[bool, typer.Option("--monitor", help="Reads /metrics and nothing else.")] = False,
) -> None:
    """Print a new key. Only its hash is kept, so it cannot be shown again."""
    from regie.db.credentials import Role
    from regie.store import credentials

    if admin and monitor:
        raise typer.BadParameter("a key is either --admin or --monitor")
    role: Role = "admin" if admin else "monitor" if monitor else "backend"
    print(with_store(lambda store: credentials.create_key(store, tenant, role)))


@app.command("list")
def list_keys(tenant: Annotated[str | None, typer.Option(parser=tenant_name, metavar="NAME")] = None) -> None:
    """List keys by id."""
    from regie.db import credentials

    def when(seconds: float | None) -> str:
        return time.strftime("%Y-%m-%d %H:%M", time.gmtime(seconds)) if seconds else "-"

    keys = [key for key in with_store(lambda store: credentials.list_keys(store.db)) if tenant in (None, key.tenant)]
    rows = [(key.id, key.tenant, key.role, when(key.created), when(key.revoked)) for key in keys]
    print_table(("id", "tenant", "role", "created", "revoked"), rows)


@app.command()
def revoke(key: Annotated[str, typer.Argument(help="The key, or its id.")]) -> None:
    """Revoke a key, and the user tokens that it made."""
    from regie.store import credentials

    key_id = credentials.key_id(key.strip().lower())
    if not with_store(lambda store: credentials.revoke_key(store, key_id)):
        raise SetupError("There is no such key. `regie keys list` shows their ids.")
    print(f"Revoked {key_id}.")
