"""`regie batch run`, as a user runs it."""

import json
import signal
import subprocess

import pytest

from regie.runtime import children
from regie.testing import Gate, Refuse
from tests.support.dev import Dev
from tests.support.fleet import clean_environment
from tests.support.waiting import eventually


@pytest.fixture
def command(api, tmp_path):
    def start(*arguments):
        environment = clean_environment() | {"REGIE_URL": api.url, "REGIE_API_KEY": api.key}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([*children.REGIE, "batch", *arguments], cwd=tmp_path, env=environment, **pipes)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job passes it on ignored.
    yield start
    signal.signal(signal.SIGINT, before)


def finish(process):
    output, _ = process.communicate(timeout=90)
    return process.returncode, output


def statuses(path):
    return sorted((line["item"], line["status"]) for line in map(json.loads, path.read_bytes().splitlines()))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_same_command_picks_up_and_spends_nothing_twice(command, api, model, tmp_path, tag, stop):
    out, gate = tmp_path / "in.results.jsonl", Gate()
    (tmp_path / "in.csv").write_text(f"id;Input\na;hello\nb;slow-{tag}\nc;bad-{tag}\n")
    model.on(f"slow-{tag}", ["Wait", gate])
    model.on(f"bad-{tag}", Refuse(400, "invalid_request_error"))
    first = command("run", "plain", "in.csv")
    eventually(lambda: out.exists() and out.read_text().count("\n") == 2, timeout=60)
    first.send_signal(stop)
    assert finish(first)[0] == (130 if stop == signal.SIGINT else -stop)
    out.write_bytes(out.read_bytes()[:-20])  # As a kill in the middle of a line leaves it.
    gate.set()

    status, output = finish(command("run", "plain", "in.csv"))
    assert status == 1 and "2 completed, 1 failed" in output and len(model.requests) == 3
    if stop == signal.SIGKILL:  # As if its retention had passed.
        api.delete(f"/v1/batches/{api.get('/v1/batches').json()['data'][0]['id']}")
    assert finish(command("run", "plain", "in.csv", "--retry"))[0] == 0
    assert statuses(out) == [(item, "completed") for item in "abc"] and len(model.requests) == 4

    (tmp_path / "in.csv").write_text("input\nsomething else\n")
    status, output = finish(command("run", "plain", "in.csv"))
    assert status == 1 and "results of other input" in output and len(statuses(out)) == 3


def test_a_document_that_only_the_server_finds_bad_is_named_before_anything_runs(command, api, model, tmp_path):
    (folder := tmp_path / "docs").mkdir()
    (folder / "a.txt").write_text("A long text. " * 80_000)  # It goes in a request of its own, before the bad one.
    (folder / "b.png").write_text("Not an image.")
    status, output = finish(command("run", "plain", "docs"))
    assert status == 1 and "docs/b.png" in output and "Nothing was spent" in output
    assert model.requests == api.get("/v1/batches").json()["data"] == []

    (folder / "b.png").unlink()
    (folder / "a.txt").write_bytes("Café crème, à emporter.".encode("cp1252"))
    assert finish(command("run", "plain", "docs/", "--prompt", "Sum it up."))[0] == 0
    assert statuses(tmp_path / "docs.results.jsonl") == [("a.txt", "completed")]
    document, prompt = model.requests[0].messages[0]["content"]
    assert (document["source"]["data"], prompt["text"]) == ("Café crème, à emporter.", "Sum it up.")


def test_it_needs_no_options_beside_regie_dev(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"input": "Hello"}\n')
    with Dev(tmp_path) as dev:
        assert "1 completed" in dev.ready().command("batch", "run", "demo", "in.jsonl")
