"""A copy of the product without its fencing, to show that the checker can fail."""

import os
import shutil
from pathlib import Path

import regie
import regie_worker

EDITS = {
    "regie/live/lua/lib/steps.lua": ("if run.lease ~= lease then return 'lost' end", ""),
    "regie_worker/queue/renewal.py": ("journal.lose()", "pass"),
}


def unfenced(folder):
    """The environment of a process that runs from such a copy: it goes on with runs whose lease it has lost."""
    for package in (regie, regie_worker):
        shutil.copytree(Path(package.__file__).parent, folder / package.__name__)
    for name, (check, nothing) in EDITS.items():
        source = (folder / name).read_text()
        assert check in source, f"{name} no longer has {check!r}"
        (folder / name).write_text(source.replace(check, nothing))
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}
