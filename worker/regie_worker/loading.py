"""Finds the agents in a user's file or module."""

import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType

from regie import Agent
from regie.errors import SetupError


def load_agents(source: str) -> list[Agent]:
    """Each top-level `Agent` of a file, or of a module that can be imported from the current folder."""
    is_file = source.endswith(".py") or "/" in source
    if is_file and not Path(source).is_file():
        raise SetupError(f"There is no agents file at {source}.")
    # First, so that a user's calendar.py or anthropic.py cannot stand in for what the worker itself imports.
    importlib.import_module("regie_worker.server")
    try:
        module = _run_file(Path(source).resolve()) if is_file else _import(source)
    except (Exception, SystemExit) as error:
        raise SetupError(f"Cannot load {source}: {type(error).__name__}: {error}{_place(error)}") from None
    agents = list(dict.fromkeys(value for value in vars(module).values() if isinstance(value, Agent)))
    if not agents:
        raise SetupError(f"{source} has no Agent at its top level.")
    names = [agent.name.lower() for agent in agents]
    if twice := {name for name in names if names.count(name) > 1}:
        raise SetupError(f"{source} has more than one agent named {twice.pop()!r}.")
    return agents


def _import(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    return importlib.import_module(name)


def _run_file(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"agents_{path.stem}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _place(error: BaseException) -> str:
    """The innermost line of the user's own code."""
    ours = (str(Path(__file__).parent), str(Path(sys.modules["regie"].__path__[0])), sys.prefix, sys.base_prefix, "<")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    return f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
