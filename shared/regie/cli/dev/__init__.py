"""`regie dev`."""

from pathlib import Path
from typing import Annotated

import typer


def dev(
    agents: Annotated[str, typer.Argument(help="A file or a module. By default, a demo agent.")] = "regie.demo",
    port: int = 8000,
    data: Annotated[Path, typer.Option(help="Where Redis and the database keep their data.")] = Path(".regie"),
    offline: Annotated[bool, typer.Option("--offline", help="Use the scripted model even if there is a key.")] = False,
) -> None:
    """Run Redis, a gateway and a worker on loopback, and reload on edit."""
    from regie.cli.dev.server import serve

    serve(agents, port=port, data=data, offline=offline)
