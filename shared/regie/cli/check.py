"""`regie check`."""

from typing import Annotated

import typer

from regie.cli.terminal import printable


def check(agents: Annotated[str, typer.Argument(help="A file or a module. Each top-level Agent is checked.")]) -> None:
    """Try each agent's definition on the real model: a tool loop, an image and a second turn. It costs a few cents."""
    from regie.runtime import launch
    from regie.settings import load_settings

    settings = load_settings()
    worked = launch.check(settings, launch.load_agents(agents), lambda line: print(printable(line), flush=True))
    raise typer.Exit(0 if worked else 1)
