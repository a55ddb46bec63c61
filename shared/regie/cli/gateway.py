"""Finds the gateway that a command talks to."""

import json
import os
from typing import TYPE_CHECKING, Annotated

import typer

from regie.errors import SetupError

if TYPE_CHECKING:
    from regie.client import Client

Url = Annotated[str | None, typer.Option(help="The gateway. By default REGIE_URL, or this folder's `regie dev`.")]


def connect(url: str | None, key: str | None) -> "Client":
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
        return Client(url, key)
    except ValueError as error:
        raise SetupError(str(error)) from None


def _dev_server() -> tuple[str, str]:
    from regie.cli.dev.server import DEV_GATEWAY_FILE

    try:
        dev = json.loads(DEV_GATEWAY_FILE.read_text())
        return dev["url"], dev["key"]
    except (OSError, ValueError):
        raise SetupError("No gateway to talk to. Pass --url and --key, or run `regie dev` in this folder.") from None
