"""A parent with three children loses its worker at each step."""

from collections import Counter

import pytest

from regie.testing import Call, Gate, Say
from tests.support.fleet import Fleet
from tests.support.waiting import eventually

CHILDREN = ("one", "two", "three")


@pytest.fixture(scope="module")
def brittle():
    with Fleet(lease_seconds=2) as fleet:
        yield fleet.up()


@pytest.mark.parametrize(
    "step",
    [
        "the parent's first call",
        "the parent's own tool",
        "a child's first call",
        "a child's tool",
        "a child's last call",
        "a child's approval",
        "the parent's last call",
    ],
)
def test_no_finished_child_or_tool_runs_again_and_the_bill_is_exact(brittle, tag, step):
    api, model, gate = brittle.api(), brittle.model, Gate()
    model.requests.clear()

    def at(where, reply):
        """The reply, after one that never ends if the worker dies here."""
        return [Say(["Half ", gate]), reply] if where == step else [reply]

    own = Call("hold" if step == "the parent's own tool" else "mark", label=f"lead {tag}")
    calls = [own, *(Call("billing", input=f"{name} {tag}") for name in CHILDREN)]
    model.on(f"lead {tag}", *at("the parent's first call", calls), *at("the parent's last call", "All done."))
    for name in CHILDREN[:2]:
        model.on(f"{name} {tag}", Call("mark", label=f"{name} {tag}"), name)
    tool = {"a child's tool": "hold", "a child's approval": "gated"}.get(step, "mark")
    third = *at("a child's first call", Call(tool, label=f"three {tag}")), *at("a child's last call", "three")
    model.on(f"three {tag}", *third)
    root = api.submit(f"lead {tag}", agent="lead", thread_id=tag, mode="background").json()["id"]

    def finished():
        return api.get("/v1/runs", params={"parent_id": root, "status": "completed"}).json()["data"]

    if "child" in step:
        eventually(lambda: len(finished()) == 2)
    if step.endswith("call"):
        assert gate.reached.wait(20)
    elif step.endswith("tool"):
        eventually(lambda: brittle.executions(f"{'three' if 'child' in step else 'lead'} {tag}"))
    else:
        (pending,) = api.await_status(root, "waiting")["pending"]
    brittle.workers[-1].kill()
    if step.endswith("approval"):
        api.confirm(root, {"id": pending["id"], "approve": True}).hang_up()
    brittle.worker()

    run = api.await_status(root, "completed", "failed", timeout=60)
    assert run["text"] == "All done." and sorted(child["text"] for child in finished()) == sorted(CHILDREN)
    assert [result["content"] for result in model.requests[-1].tool_results[1:]] == list(CHILDREN)
    assert [len(brittle.executions(f"{name} {tag}")) for name in ("lead", *CHILDREN)] == [1] * 4
    asked = Counter(request.prompt for request in model.requests)
    assert (asked[f"one {tag}"], asked[f"two {tag}"], asked.total()) == (2, 2, 8 + step.endswith("call"))

    usages, report = api.events(root).finish().of("usage"), api.get("/v1/usage").json()
    assert len(usages) == asked.total() and sum(usage["estimated"] for usage in usages) == step.endswith("call")
    assert report["total"] == run["usage"] and report["now"]["reserved_usd"] == 0
    assert run["usage"]["cost_usd"] == pytest.approx(sum(usage["cost_usd"] for usage in usages))
