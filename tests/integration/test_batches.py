"""Batches: one result for each item, within a window, the budgets and the limit on storage."""

import base64
import json

import pytest

from regie.store import tenants
from regie.testing import Call, Gate, Refuse
from tests.support import batches
from tests.support.api import problem
from tests.support.waiting import eventually

PDF_LIKE = {"type": "base64", "data": base64.b64encode(b"An invoice from Acme.").decode()}
DOCUMENT = [{"type": "document", "source": PDF_LIKE}]


def stored_mb(api):
    return api.get("/v1/usage").json()["now"]["stored_mb"]


def test_each_item_has_one_result_whatever_the_rate_and_queue_limits(fleet, model, tag):
    api = fleet.api(runs_per_minute=1, max_queued=0)
    items = [{"input": f"{tag} {number}", "metadata": {"n": number}} for number in range(12)]
    batch = batches.ended(api, batches.create(api, [*items, {"id": 3, "input": DOCUMENT}]))
    results = batches.results(api, batch)
    assert batch["counts"] == {"completed": 13} | dict.fromkeys(batch["counts"].keys() - {"completed"}, 0)
    by_item = {result["item"]: result for result in results}
    assert len(results) == len(by_item) == len(model.requests) == 13
    assert by_item["7"]["metadata"] == {"n": 7} and by_item["3_"]["metadata"] == {"n": 3}
    assert batch["usage"]["cost_usd"] == pytest.approx(sum(result["usage"]["cost_usd"] for result in results))
    assert api.run(by_item["7"]["id"])["input"] == [{"type": "text", "text": f"{tag} 7"}]
    assert any("An invoice from Acme." in json.dumps(request.body) for request in model.requests)
    assert batches.results(api, batch, cursor=results[9]["cursor"], limit=2) == results[10:12]
    assert api.get("/v1/batches").json()["data"] == [batch]
    assert api.ask("The rate is still unused.").done["status"] == "completed"


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        ({"id": "b", "input": " "}, "items.1 (id 'b'): input"),
        ({"input": "x", "thread_id": "t"}, "items.1: thread_id"),
        ("text", "items.1: item"),
        ({"id": "a", "input": "x"}, "items.1: an earlier item has the id 'a'"),
        ({"input": [{"type": "image", "source": PDF_LIKE}]}, "items.1: input.0"),
        ({"input": [{"type": "document", "source": {"type": "file", "file_id": "f"}}]}, "items.1: input.0"),
    ],
)
def test_a_bad_item_is_named_and_nothing_is_kept(api, bad, named):
    response = api.post("/v1/batches", json={"items": [{"id": "a", "input": DOCUMENT}, bad]})
    assert response.is_client_error and response.json()["detail"].startswith(named)
    assert api.get("/v1/batches").json()["data"] == [] and stored_mb(api) == 0


def test_only_an_api_key_and_only_once(api, other_gateway):
    body, key = {"items": [{"input": "hi"}], "draft": True}, {"idempotency-key": "k"}
    assert problem(api.browser("ana").post("/v1/batches", json=body)) == (403, "forbidden")
    first, again = (one.post("/v1/batches", json=body, headers=key).json() for one in (api, other_gateway))
    assert first == again and first["total"] == 1
    assert problem(api.post("/v1/batches", json=body | {"economy": True}, headers=key))[1] == "idempotency_key_reused"


def test_a_draft_gathers_items_and_runs_once_it_is_started(api, model):
    batch = batches.create(api, [], draft=True)
    path, one, two = f"/v1/batches/{batch['id']}", {"id": "a", "input": "1"}, {"id": "b", "input": "2"}
    for items in ([one], [one, two]):
        batch = api.post(f"{path}/items", json={"items": items}).json()
    assert (batch["status"], batch["total"], model.requests) == ("draft", 2, [])
    for bad in (one | {"input": "other"}, {"input": "no id"}):
        assert problem(api.post(f"{path}/items", json={"items": [bad]})) == (422, "invalid_request")
    assert batches.ended(api, api.post(f"{path}/start").json())["counts"]["completed"] == 2
    reopened = api.post(f"{path}/items", json={"items": [{"id": "c", "input": "3"}]}).json()
    assert reopened["status"] == "running" and batches.ended(api, batch)["counts"]["completed"] == 3


def test_retry_runs_only_what_failed(api, model, tag):
    model.on(tag, Refuse(400, "invalid_request_error"), "Now it works.")
    batch = batches.ended(api, batches.create(api, [{"id": "bad", "input": tag}, {"id": "good", "input": "hi"}]))
    before = batches.results(api, batch)
    assert (batch["counts"]["failed"], batch["counts"]["completed"]) == (1, 1)
    batches.ended(api, api.post(f"/v1/batches/{batch['id']}/retry").json())
    (new,) = batches.results(api, batch, cursor=before[-1]["cursor"])
    assert (new["item"], new["text"]) == ("bad", "Now it works.")
    assert len(batches.results(api, batch)) == 2 and len(model.requests) == 3


def test_batches_share_half_of_max_running_and_cancel_ends_every_item(fleet, model, tag):
    api, gate = fleet.api(max_running=4, max_queued=0), Gate()
    model.on(tag, *[["Wait", gate]] * 10)
    batch = batches.create(api, [{"input": tag}] * 10)
    eventually(lambda: batches.get(api, batch)["counts"]["running"] == 2)
    later = batches.create(api, [{"input": "hi"}])
    assert api.ask("Is there room?").done["status"] == "completed"
    assert batches.get(api, later)["counts"]["queued"] == 1 and len(model.requests) == 3
    assert api.post(f"/v1/batches/{batch['id']}/cancel").json()["counts"]["cancelled"] == 10
    results = batches.results(api, batch)
    assert sorted(int(result["item"]) for result in results) == list(range(10))
    assert {api.run(result["id"])["status"] for result in results} == {"cancelled"}
    assert batches.ended(api, later)["counts"]["completed"] == 1
    gate.set()


def test_an_item_waits_for_its_approval(api, model, tag):
    model.on(tag, Call("gated", label=tag), "Done.")
    batch = batches.create(api, [{"input": tag}])
    eventually(lambda: batches.get(api, batch)["counts"]["waiting"])
    (run,) = api.get("/v1/runs", params={"status": "waiting"}).json()["data"]
    assert run["batch_id"] == batch["id"]
    api.confirm(run["id"], {"id": run["pending"][0]["id"], "approve": True}).finish()
    assert batches.get(api, batch)["status"] == "ended"


def test_a_spent_budget_holds_the_batch_and_fails_no_item(fleet, model):
    api = fleet.api(daily_budget_usd=0.3)  # Enough to admit a run, but not for so long a prompt.
    batch = batches.create(api, [{"input": "word " * 20_000}] * 2)
    eventually(lambda: batches.get(api, batch)["held_by"] == "daily_budget_usd")
    assert batches.results(api, batch) == model.requests == []
    fleet.in_store(lambda store: tenants.set_limits(store, api.tenant, {"daily_budget_usd": 100}))
    batch = batches.ended(api, batch)
    assert (batch["counts"]["completed"], batch["held_by"]) == (2, None)


def test_an_item_whose_file_is_gone_fails_alone(api):
    file = api.post("/v1/files", files={"file": ("a.txt", "text")}).json()
    document = [{"type": "document", "source": {"type": "file", "file_id": file["id"]}}]
    batch = batches.create(api, [{"input": document}, {"input": "hi"}], draft=True)
    api.delete(f"/v1/files/{file['id']}")
    batches.ended(api, api.post(f"/v1/batches/{batch['id']}/start").json())
    failed, completed = batches.results(api, batch)
    assert failed["error"]["reason"] == "invalid_item" and file["id"] in failed["error"]["message"]
    assert completed["status"] == "completed"


@pytest.mark.parametrize("erased", ["batch", "user"])
def test_items_count_as_stored_until_they_are_erased(fleet, model, tag, erased):
    api, gate = fleet.api(user_max_stored_mb=0.1), Gate()
    ana = api.acting_for("ana")
    refusal = ana.post("/v1/batches", json={"items": [{"input": "x" * 60_000}] * 2}).json()
    assert refusal["limit"] == "user_max_stored_mb"
    model.on(tag, *[["Wait", gate]] * 5)
    batch = batches.create(ana, [{"input": DOCUMENT}, *[{"input": tag}] * 5])
    eventually(lambda: gate.reached.is_set() and batches.results(api, batch))
    assert stored_mb(ana) > 0
    api.delete(f"/v1/batches/{batch['id']}" if erased == "batch" else "/v1/users/ana").raise_for_status()
    assert problem(api.get(f"/v1/batches/{batch['id']}")) == (404, "batch_not_found")
    eventually(lambda: api.get("/v1/runs").json()["data"] == [])
    assert stored_mb(api) == 0 and not fleet.sql("SELECT 1 FROM regie_batch_items WHERE batch_id = :id", id=batch["id"])
    gate.set()
