"""`regie batch run`, as a user runs it."""

import json
import signal
import subprocess

import pytest

from regie.runtime import children
from regie.testing import Call, Gate, Refuse, Stop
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


def test_edited_input_waits_for_the_earlier_batch_to_be_cancelled(command, api, model, tmp_path, tag):
    model.on(f"slow-{tag}", ["Wait", gate := Gate()])
    (tmp_path / "in.csv").write_text(f"input\nslow-{tag}\n")
    first = command("run", "plain", "in.csv")
    eventually(lambda: model.requests, timeout=60)
    first.send_signal(signal.SIGINT)
    finish(first)
    status, output = finish(command("run", "plain", "in.csv", "--prompt", "Be brief."))
    (batch,) = api.get("/v1/batches").json()["data"]
    gate.set()
    assert status == 1 and f"regie batch cancel {batch['id']}" in output


def test_a_retry_sends_only_the_mended_row_and_counts_cut_answers(command, model, tmp_path, tag):
    model.on(f"long-{tag}", ["Half of", Stop("max_tokens")])
    model.on(f"bad-{tag}", Refuse(400, "invalid_request_error"))
    (tmp_path / "in.csv").write_text(f"input\nlong-{tag}\nbad-{tag}\n")
    assert "1 of the answers stopped short" in finish(command("run", "plain", "in.csv"))[1]
    (tmp_path / "in.csv").write_text(f"input\nlong-{tag}\nmended\n")
    assert finish(command("run", "plain", "in.csv", "--retry"))[0] == 0
    assert statuses(tmp_path / "in.results.jsonl") == [("1", "completed"), ("2", "completed")]
    assert len(model.requests) == 3


def test_it_says_what_it_waits_for_and_a_retry_keeps_economy(command, api, model, tmp_path, tag):
    model.on(tag, Call("gated", label=tag), "Done.")
    (tmp_path / "in.csv").write_text(f"input\n{tag}\n")
    first = command("run", "plain", "in.csv", "--economy")
    batch_id = first.stdout.readline().split()[-1]
    assert "waiting for an approval" in first.stdout.readline()
    api.post(f"/v1/batches/{batch_id}/cancel")
    assert "1 cancelled" in finish(first)[1]
    assert finish(command("run", "plain", "in.csv", "--retry"))[0] == 0
    assert [batch["economy"] for batch in api.get("/v1/batches").json()["data"]] == [True, True]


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
