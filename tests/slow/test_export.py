"""`regie export`, and the way back in."""

import json
from urllib.parse import quote

from regie.testing import Call
from tests.support.samples import b64, png
from tests.support.waiting import eventually


def exported(fleet, *filters):
    done = fleet.cli("export", *filters)
    assert done.returncode == 0, done.stderr
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    return [[line for line in lines if line["type"] == kind] for kind in ("thread", "run")]


def conversations(threads):
    return {
        (one["tenant"], one["user"], one["id"], one["agent"], one["title"]): [
            (message["role"], message["text"]) for message in one["messages"]
        ]
        for one in threads
    }


def test_what_is_exported_gives_the_same_conversations_in_an_empty_regie(own_fleet):
    old = own_fleet().up()
    shop, other = old.api("shop"), old.api("other")
    ana = shop.acting_for("ana")
    old.model.on("tools", ["Looking.", Call("mark", label="x"), Call("draw", seed=1)], "Found é\u2028it.")
    rated = ana.ask("tools", thread_id="a/b", metadata={"order": 7}).run_id
    ana.patch(f"/v1/runs/{rated}", json={"feedback": {"score": 0}})
    ana.ask([{"type": "image", "source": {"type": "base64", "data": b64(png(2))}}], thread_id="a/b")
    ana.ask("long " * 60_000, thread_id="a/b")

    old.model.on("steer me", Call("hold", label="held"), "Steered.")
    steered = shop.start("steer me", thread_id="a/b")
    eventually(lambda: old.executions("held"))
    shop.submit("this way", thread_id="a/b", if_busy="steer", mode="background").raise_for_status()
    old.release("held")
    steered.finish()

    runs = [other.ask(f"turn {n}", thread_id="rewound").run_id for n in range(25)]
    other.ask("instead", thread_id="rewound", rewind_to=runs[23])
    old.model.on("only a call", Call("gated", label="x"))
    other.cancel(other.ask("only a call", thread_id="rewound").run_id)
    other.ask("kept input", store=True)

    threads, runs = exported(old)
    for thread in threads:
        api = {"shop": shop, "other": other}[thread["tenant"]].acting_for(thread["user"])
        assert thread["messages"] == api.thread(quote(thread["id"], safe=""))["messages"]
    said = json.dumps(threads)
    assert len(threads) == 3 and "this way" in said and "turn 23" not in said and "HIDDEN-RESULT" not in said
    assert len(runs) == 32 and runs[0]["input"] == [{"type": "text", "text": "kept input"}]

    for filters in (["--max-score", 0], ["--metadata", "order=7", "--since", "1h", "--agent", "plain"]):
        (thread,), (run,) = exported(old, *filters)
        assert (thread["user"], run["id"], run["feedback"]["score"]) == ("ana", rated, 0)
    assert list(map(len, exported(old, "--tenant", "shop", "--user", "ana"))) == [1, 3]
    assert exported(old, "--until", "1h") == [[], []]

    new = own_fleet().up()
    for thread in threads:
        api = new.api(thread["tenant"]).acting_for(thread["user"])
        api.put(f"/v1/threads/{quote(thread['id'], safe='')}", json=thread).raise_for_status()
    assert conversations(exported(new)[0]) == conversations(threads)
