"""Whatever has happened on a thread, the model takes its next request."""

import random

import pytest

from regie.testing import Call, Cut, Fail, Raw, RawBlock, Refuse, Say, Stall, Stop, Think
from tests.support.recordings import cut, each_recording
from tests.support.waiting import eventually


@each_recording
def test_a_thread_goes_on_after_a_recorded_stream(api, model, tag, recording):
    model.on(tag, Raw(list(cut(recording.read_bytes(), seed=3))))
    stream = api.ask(tag, agent="searcher", thread_id=tag)
    assert stream.done["status"] == ("failed" if recording.stem.startswith("refusal") else "completed")
    assert stream.of("reset") == ([{"turn": 1, "reason": "refusal"}] if recording.stem.startswith("refusal") else [])
    assert stream.text == "".join(message["text"] for message in api.thread(tag)["messages"][1:])
    assert api.ask("next", agent="searcher", thread_id=tag).done["status"] == "completed"


class Improvisation:
    """A random reply to each request."""

    def __init__(self, seed, *, delegates=False):
        self.rng, self.delegates = random.Random(seed), delegates

    def __call__(self, request):
        rng = self.rng
        if rng.random() < 0.08:
            return rng.choice([Refuse(400, "invalid_request_error"), Refuse(500), Refuse(401)])
        search = {"type": "server_tool_use", "id": f"srvtoolu_{rng.random()}", "name": "web_search", "input": {}}
        prose = [Think("hm"), Think(""), Think(redacted=True), "Some words. ", Say(" "), Say([])]
        calls = [
            Call("echo", text="x"),
            Call("gated", label="x"),
            Call("locate"),
            Call("explode", how="x"),
            Call("nope"),
        ]
        if self.delegates:
            calls += [Call("billing", input=request.prompt)] * 3
        parts = rng.choices(prose, k=rng.randrange(3))
        endings = [
            [],
            rng.choices(calls, k=rng.randint(1, 3)),
            rng.choices(calls, k=rng.randint(1, 3)),
            [RawBlock(search), *rng.choices(prose, k=1), rng.choice(calls)],
            [RawBlock(search), Stop("pause_turn")],
            [rng.choice(calls), *rng.choices(prose, k=2), Stop(rng.choice(["max_tokens", "refusal", "end_turn"]))],
            [Say(["Half ", rng.choice([Fail(), Cut(), Cut(cleanly=True)])])],
            [Call("echo", text="x"), Call("hold", label="never")],
            [Say(["STALLED", Stall()])],
        ]
        return parts + rng.choice(endings[:-2] if self.delegates else endings)  # Nobody sees that a child is stuck.


def follow(api, stream, rng):
    """Read a stream as a fickle user would. Returns the calls that are left pending."""
    for event in stream:
        stuck = event.name in ("text", "tool_use") and ("STALLED" in str(event.data) or "never" in str(event.data))
        if stuck or rng.random() < 0.03:
            api.cancel(stream.run_id)
    assert stream.done
    return api.run(stream.run_id)["pending"]


@pytest.mark.parametrize("seed", range(8))
def test_no_sequence_of_messages_cancels_faults_answers_and_rewinds_breaks_a_thread(api, model, tag, seed):
    rng, runs = random.Random(seed), []
    model.on(tag, *[Improvisation(seed)] * 1000)
    for _ in range(20):
        rewind = {"rewind_to": rng.choice(runs)} if runs and rng.random() < 0.15 else {}
        stream = api.start(tag, thread_id=tag, **rewind)
        runs.append(stream.run_id)
        while (pending := follow(api, stream, rng)) and rng.random() < 0.8:
            yes = [{"result": 1} if call["needs"] == "result" else {"approve": True} for call in pending]
            answers = [
                rng.choice([one, {"approve": False}]) | {"id": call["id"]}
                for one, call in zip(yes, pending, strict=True)
            ]
            stream = api.confirm(stream.run_id, *answers)
        assert model.refusals == []
        assert all(error["reason"] != "internal" for error in stream.of("error"))

    model.on(f"Finally, {tag[:6]}", "Fine.")
    assert api.ask(f"Finally, {tag[:6]}", thread_id=tag).done["status"] == "completed"
    for message in api.thread(tag)["messages"]:
        if message["role"] == "assistant":
            assert message["text"] == api.events(message["run_id"]).finish().text == api.run(message["run_id"])["text"]


@pytest.mark.parametrize("seed", range(4))
def test_with_sub_agents_and_steering_no_message_is_lost_or_doubled_and_the_thread_goes_on(fleet, model, tag, seed):
    api, rng, steered = fleet.api(), random.Random(seed), []
    model.on(tag, *[Improvisation(seed, delegates=True)] * 1000)
    to = {"agent": "lead", "thread_id": tag}

    def steer():
        steered.append(f"{tag} steers {len(steered)}")
        api.submit(steered[-1], **to, if_busy="steer", mode="background").raise_for_status()

    def decide(call):
        answer = {"result": "here"} if call["needs"] == "result" else {"approve": rng.random() < 0.7}
        return {"id": call["id"], **answer}

    def is_at_rest():
        run = api.thread(tag)["active_run"]
        if run and run["pending"]:
            api.confirm(run["id"], *map(decide, run["pending"])).finish()
        return not run

    for number in range(1, 9):
        for event in (stream := api.start(tag, **to)):
            is_a_chance = event.name in ("turn", "tool_use", "progress", "confirm_required")
            if is_a_chance and len(steered) < 2 * number and (rng.random() < 0.2 or not steered):
                steer()
            elif event.name == "progress" and rng.random() < 0.05:
                api.cancel(stream.run_id)
        eventually(is_at_rest, timeout=60)

    model.on(f"Finally, {tag[:6]}", "Fine.")
    assert api.ask(f"Finally, {tag[:6]}", **to).done["status"] == "completed"
    asked = [message["text"] for message in api.thread(tag)["messages"] if message["role"] == "user"]
    assert steered and [text for text in asked if "steers" in text] == steered
    roots = api.get("/v1/runs", params={"thread_id": tag, "limit": 100}).json()["data"]
    assert all((run["error"] or {}).get("reason") != "internal" for run in roots)
    report = api.get("/v1/usage").json()
    assert sum(run["usage"]["cost_usd"] for run in roots) == pytest.approx(report["total"]["cost_usd"])
    assert [report["now"][name] for name in ("running", "queued", "reserved_usd")] == [0, 0, 0]
