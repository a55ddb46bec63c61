import re
import socket

import pytest

from regie.testing import Call, Fail, Gate, Refuse, Say, Stop, Think
from tests.support.fleet import redis_key
from tests.support.samples import made_file
from tests.support.terminal import Terminal, piped
from tests.support.waiting import eventually


@pytest.fixture
def terminal(api, tag, tmp_path):
    with Terminal(tmp_path, "--url", api.url, "--key", api.key, "--thread", tag) as terminal:
        yield terminal


def test_answers_stream_as_markdown_and_ctrl_c_stops_only_the_answer(terminal, api, model, tag):
    model.script(Say(["It is **bold** ", Gate()]), "A `List<int>` of 1\u202f000 <b>things</b>.")
    terminal.say("First")
    terminal.expect("It is bold")
    assert b"\x1b[1mbold" in terminal.raw
    terminal.interrupt()
    terminal.expect("Stopped.")
    assert model.requests[0].hung_up.wait(20)

    terminal.say("\x1b[200~Two pasted\rlines\x1b[201~")
    terminal.expect("A List<int> of 1\u202f000 <b>things</b>.")
    terminal.leave()
    assert [run["stop_reason"] for run in api.get("/v1/runs").json()["data"]] == ["end_turn", "cancelled"]
    assert [message["text"] for message in api.thread(tag)["messages"]][::2] == ["First", "Two pasted\nlines"]


def test_pending_calls_are_put_to_the_user(terminal, api, fleet, model, tag):
    gate = Gate()
    calls = [Call("gated", label=f"{tag}-{name}") for name in ("enter", "why", "yes")]
    model.script([gate, *calls, Call("locate")], "All done.", Call("gated", label=f"{tag}-interrupted"))
    terminal.say("Go")
    assert gate.reached.wait(20)
    terminal.press("y\r")  # Too early to be an answer.
    terminal.expect("» y")
    gate.set()
    for line in ("", "Not on Sundays", " Yes "):
        terminal.answer("Approve?", line)
    terminal.answer("Its result", "Lyon")
    terminal.expect("← gated done")
    terminal.expect("All done.")
    assert [fleet.executions(call.input["label"]) for call in calls] == [[], [], ["finished"]]
    assert "Not on Sundays" in str(model.requests[-1].tool_results[1])
    assert model.requests[-1].tool_results[3]["content"] == "Lyon"

    terminal.say("Again")
    terminal.expect("Approve?")
    terminal.interrupt()
    terminal.expect("Stopped.")
    terminal.leave()
    assert api.thread(tag)["active_run"] is None and not fleet.executions(f"{tag}-interrupted")


def test_the_models_text_cannot_drive_the_terminal(terminal, model):
    hostile = "\x1b]0;title\x07 \x1b[2J \x9b2J \u202e [red]markup[/red] [/oops]"
    decoded = "[label](https://example.com/a) <https://example.com/%1B%5B2J%C2%9B> &#x202e; &#27;"
    calls = [Call("echo", text=hostile), Call("gated", label=hostile)]
    model.script([f"{hostile}\n\n{decoded}\n\n```\n{hostile}\n```", *calls], "The end.")
    terminal.say("Go")
    terminal.answer("Approve?", "n")
    terminal.expect("The end.")
    for sequence in ("\x1b]", "\x1b[2J", "\x07", "\x9b", "\u202e"):
        assert sequence.encode() not in terminal.raw
    assert r"\x1b]0;title\x07 \x1b[2J \x9b2J \u202e [red]markup[/red] [/oops]" in terminal.text
    assert "label (https://example.com/a)" in terminal.text


def test_a_thread_is_taken_up_where_it_paused_and_a_reset_leaves_no_trace(api, fleet, model, tag, tmp_path):
    model.script("Old answer.", Call("gated", label=tag), Say(["Dropped", Fail()]), "Kept.", Refuse(401))
    for question in ("Old question", "Paused question"):
        api.ask(question, thread_id=tag)
    (tmp_path / ".env").write_text(f"REGIE_API_KEY={api.key}\n")
    chat = piped(tmp_path, "y\nOne more\n", "--thread", tag, REGIE_URL=api.url)
    assert re.search(r"(?s)Old question.*Old answer.*Paused question.*Approve.*Kept.*model_auth", chat.stdout)
    assert "Dropped" not in chat.stdout and "\x1b" not in chat.stdout
    assert (fleet.executions(tag), chat.returncode, chat.stderr) == (["finished"], 1, "")


def test_what_is_wrong_is_said_in_a_line(api, tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        for arguments, words in [
            ([], "run `regie dev` in this folder"),
            (["--url", api.url, "--key", "wrong"], "401 unauthorized"),
            (["--url", f"http://127.0.0.1:{unheard.getsockname()[1]}", "--key", "key"], "Cannot reach"),
        ]:
            chat = piped(tmp_path, "", *arguments)
            assert chat.returncode == 1 and words in chat.stderr and chat.stderr.count("\n") == 1


def test_files_and_omissions_are_shown_as_text_old_and_new_and_so_is_no_answer(api, model, tag, tmp_path):
    reply = made_file(model, "\x1b[2J[red]a.csv")
    model.script(reply, reply, [Think("on and on"), Stop("max_tokens")])
    api.ask("Old", thread_id=tag)
    chat = piped(tmp_path, "New\nLast\n", "--url", api.url, "--key", api.key, "--thread", tag)
    assert [chat.stdout.count(words) for words in (r"\x1b[2J[red]a.csv, 4 bytes", "(file_lost)")] == [2, 2]
    assert "(no_answer)" in chat.stdout and "\x1b" not in chat.stdout and chat.returncode == 1


def test_a_line_typed_meanwhile_steers_the_answer_or_gets_the_next(terminal, api, fleet, model, tag):
    def inbox_fills():
        run_id = api.thread(tag)["active_run"]["id"]
        eventually(lambda: fleet.redis.exists(redis_key("inbox", run_id)))

    model.script(Call("hold", label=tag), Say(["In Lyon.", late := Gate()]), Say(["In Nice.", last := Gate()]), "Bye.")
    terminal.say("Go")
    eventually(lambda: fleet.executions(tag))
    terminal.press("Only Lyox\x7fn\x1b[D")
    terminal.answer("» Only Lyon", "")
    inbox_fills()
    fleet.release(tag)
    terminal.expect("Steered: Only Lyon")
    terminal.answer("In Lyon.", "And Nice?")
    inbox_fills()
    late.set()
    terminal.expect("In Nice.")
    terminal.press("Tha")
    terminal.expect("» Tha")
    last.set()
    terminal.say("nks")
    terminal.expect("Bye.")
    terminal.leave()
    assert [request.prompt for request in model.requests] == ["Go", "Only Lyon", "And Nice?", "Thanks"]


def test_piped_lines_wait_their_turn_and_sub_agents_are_shown_at_work(api, model, tag, tmp_path):
    model.script(Call("billing", input="Do it").answered_with(Call("mark", label=tag), "Did it."), "One.", "Two.")
    chat = piped(tmp_path, "First\nSecond\n", "--url", api.url, "--key", api.key, "--agent", "lead")
    assert re.search(r"(?s)↳ billing calls mark.*↳ billing has completed.*One\..*Two\.", chat.stdout)
    assert "Steered" not in chat.stdout
