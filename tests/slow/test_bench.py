"""The benchmark still runs against the product. Its figures are not judged here."""

import subprocess
import sys

from bench.rig.processes import ROOT


def test_the_measures_that_reach_into_the_store_finish():
    command = [sys.executable, "-m", "bench", "operators", "costs", "history", "--quick"]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "20,000 ended runs and 500 queued" in finished.stdout
