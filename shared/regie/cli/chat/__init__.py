"""`regie chat`: a conversation in the terminal."""

from typing import Annotated

import typer

from regie.cli.gateway import Url, connect


def chat(
    url: Url = None,
    key: Annotated[str | None, typer.Option(help="An API key or a user token. By default REGIE_API_KEY.")] = None,
    agent: Annotated[str | None, typer.Option(help="Needed when there are several and no default.")] = None,
    thread: Annotated[str | None, typer.Option(help="A thread to continue. By default, a new one.")] = None,
) -> None:
    """Talk to an agent in the terminal."""
    from regie.cli.chat.conversation import converse

    raise typer.Exit(0 if converse(connect(url, key), agent, thread) else 1)
