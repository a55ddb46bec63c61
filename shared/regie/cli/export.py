"""`regie export`."""

import sys
from typing import TYPE_CHECKING

import typer

from regie.cli.runs import Metadata, Score, ThreadId, Time, selection_of
from regie.cli.shell import Name, with_store

if TYPE_CHECKING:
    from regie.store import Store


def export(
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
) -> None:
    """Write threads and runs to standard output, as JSON Lines."""
    from regie.store import export, operators

    selection = selection_of(context)

    async def write(store: "Store") -> None:
        async for piece in export.pieces(store, await operators.as_filter(store, selection)):
            sys.stdout.buffer.write(piece.encode())
        sys.stdout.buffer.flush()

    with_store(write)
