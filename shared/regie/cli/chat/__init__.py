"""`regie chat`: a conversation in the terminal."""

import json
import os
from typing import Annotated

import typer

from regie.errors import SetupError


def chat(
    url: Annotated[
        str | None, typer.Option(help="The gateway. By default REGIE_URL, or this folder's `regie dev`.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="An API key or a user token. By default REGIE_API_KEY.")] = None,
    agent: Annotated[str | None, typer.Option(help="Needed when there are several and no default.")] = None,
    thread: Annotated[str | None, typer.Option(help="A thread to continue. By default, a new one.")] = None,
) -> None:
    """Talk to an agent in the terminal."""
    from regie.cli.chat.conversation import converse
    from regie.client import Client
    from regie.settings import load_settings

    load_settings()  # For what .env holds.
    url, key = url or os.getenv("REGIE_URL", "").strip(), key or os.getenv("REGIE_API_KEY", "").strip()
    if not url:
        url, dev_key = _dev_server()
        key = key or dev_key
    if not key:
        raise SetupError("This gateway needs a key. Set REGIE_API_KEY, or pass --key.")
    try:
        client = Client(url, key)
    except ValueError as error:
        raise SetupError(str(error)) from None
    raise typer.Exit(0 if converse(client, agent, thread) else 1)


def _dev_server() -> tuple[str, str]:
    from regie.cli.dev.server import DEV_GATEWAY_FILE

    try:
        dev = json.loads(DEV_GATEWAY_FILE.read_text())
        return dev["url"], dev["key"]
    except (OSError, ValueError):
        raise SetupError("No gateway to talk to. Pass --url and --key, or run `regie dev` in this folder.") from None
