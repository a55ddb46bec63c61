"""Whatever a run says, returns or reports, little of it passes through Redis at once, and none is lost."""

from regie.testing import Call, RawBlock, Say, Stall
from tests.support.fleet import redis_key
from tests.support.waiting import eventually


def bytes_in_redis(fleet, run_id):
    return sum(map(len, fleet.redis.lrange(redis_key("entries", run_id), 0, -1)))


def test_a_large_answer_waits_in_the_database_and_reaches_the_next_run(api, fleet, model, tag):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [{"page": "p" * 300_000}]}
    model.on(tag, ["Looking.", RawBlock(search), RawBlock(found), Call("hold", label=tag)])
    stream = api.start(tag, agent="searcher", thread_id=tag)
    eventually(lambda: fleet.executions(tag))
    assert bytes_in_redis(fleet, stream.run_id) < 2000
    fleet.release(tag)
    assert stream.done["status"] == "completed"
    api.ask("next", agent="searcher", thread_id=tag)
    assert model.requests[-1].messages[1]["content"][2] == found
    assert api.thread(tag)["messages"][1]["text"] == stream.text


def test_many_results_wait_in_the_database_through_a_pause(api, fleet, model, tag):
    model.on(tag, [*(Call("echo", text=f"{number:010}", times=5000) for number in range(40)), Call("gated", label=tag)])
    paused = api.ask(tag)
    assert bytes_in_redis(fleet, paused.run_id) < 1_200_000
    (call,) = paused.of("confirm_required")[0]["calls"]
    assert api.confirm(paused.run_id, {"id": call["id"], "approve": True}).done["status"] == "completed"
    results = [result["content"] for result in model.requests[-1].tool_results]
    assert results[:40] == [f"{number:010}" * 5000 for number in range(40)]


def test_progress_is_bounded_and_says_where_it_stops(api, model, tag):
    model.on(tag, Call("chatter", times=1, size=300_000), Call("chatter", times=100, size=100_000))
    stream = api.ask(tag)
    first, *middle, last = [progress["message"] for progress in stream.of("progress")]
    assert "too large" in first and "not sent" in last and len(middle) == 83
    assert stream.done["status"] == "completed"


def test_a_long_answer_that_is_stopped_keeps_all_its_text(api, model, tag):
    words = [f"{number} " for number in range(1050)]
    model.on(tag, Say([*words, Stall()]))
    stream = api.start(tag, thread_id=tag)
    stream.until_text("1049 ")
    assert api.cancel(stream.run_id)["text"] == api.thread(tag)["messages"][1]["text"] == "".join(words)
