"""`regie pause` and `regie resume`."""

from typing import TYPE_CHECKING

import typer

from regie.cli.shell import Name, with_store

if TYPE_CHECKING:
    from regie.store.operators import Kind


def pause(tenant: Name = None, agent: Name = None) -> None:
    """Start no more runs of a tenant or an agent. Those that are running go on, and new ones queue."""
    print(f"Paused {_set_paused(tenant, agent, paused=True)}.")


def resume(tenant: Name = None, agent: Name = None) -> None:
    """Let a paused tenant's or agent's runs start again."""
    print(f"Resumed {_set_paused(tenant, agent, paused=False)}.")


def _set_paused(tenant: str | None, agent: str | None, *, paused: bool) -> str:
    from regie.store import operators

    if (tenant is None) == (agent is None):
        raise typer.BadParameter("give either --tenant or --agent")
    kind: Kind = "agent" if tenant is None else "tenant"
    name = with_store(lambda store: operators.set_paused(store, kind, tenant or agent or "", paused=paused))
    return f"{kind} {name}"
