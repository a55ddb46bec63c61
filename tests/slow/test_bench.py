"""The benchmark still runs against the product. Its figures are not judged here."""

import re
import subprocess
import sys

from bench.rig.processes import ROOT


def bench(*arguments):
    command = [sys.executable, "-m", "bench", *arguments, "--quick"]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def test_the_measures_that_reach_into_the_store_finish():
    assert "20,000 ended runs and 500 queued" in bench("operators", "costs", "history")


def test_no_chat_fails_beside_a_bad_neighbour():
    output = bench("scripts", "neighbours", "--scene", "rate_limited", "--scene", "missing")
    assert re.search(r"Failed chats beside a bad neighbour +\| 0 ", output)


def test_each_item_of_a_batch_has_its_result_although_a_worker_and_a_gateway_die():
    assert re.search(r"Items of a batch without their one result +\| 0 ", bench("batch"))
