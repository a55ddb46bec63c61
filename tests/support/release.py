"""The last release, which kept everything in Redis, from this repository's history."""

import os
import subprocess
from pathlib import Path

COMMIT = "ff966b4"
_PACKAGES = ("shared", "gateway", "worker")


def released(folder):
    """Unpack it into that folder. Returns the variables under which `python -P -m regie` runs its code."""
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return {"PYTHONPATH": os.pathsep.join(str(folder / package) for package in _PACKAGES)}
