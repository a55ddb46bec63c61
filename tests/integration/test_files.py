"""Files: stored once in the database, named by reference, and bounded by a quota."""

import base64
import gzip
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from regie.testing import Call, Gate, Think
from tests.support.api import problem
from tests.support.leaks import everything_in
from tests.support.samples import pdf, png

MB = 2**20
INVALID, NOT_FOUND = (422, "invalid_request"), (404, "file_not_found")


def upload(api, content, name="note.txt", media_type=None):
    return api.post("/v1/files", files={"file": (name, content, media_type)})


def inline(kind, media_type, content):
    data = base64.b64encode(content).decode()
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}


def reference(kind, file_id):
    return {"type": kind, "source": {"type": "file", "file_id": file_id}}


def stored_bytes(api):
    return api.get("/v1/usage").json()["now"]["stored_mb"] * MB


def test_an_upload_is_read_back_sent_to_the_model_and_deleted(api, other_gateway, model, tag):
    picture = png(seed=1)
    file = upload(api, picture, "café.png").json()
    assert file == {"id": file["id"], "name": "café.png", "media_type": "image/png", "size": len(picture)}
    assert other_gateway.get(f"/v1/files/{file['id']}").json() == file
    download = other_gateway.get(f"/v1/files/{file['id']}/content")
    assert (download.content, download.headers["content-type"]) == (picture, "image/png")
    assert download.headers["content-disposition"] == "attachment; filename*=UTF-8''caf%C3%A9.png"

    note = upload(api, "\ufeffDoor code 4471".encode()).json()
    blocks = [reference("image", file["id"]), reference("document", note["id"])]
    model.on("", [Think("about the picture"), "Seen."])
    api.ask(blocks, thread_id=tag)
    text = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Door code 4471"}}
    assert model.requests[-1].messages[0]["content"] == [inline("image", "image/png", picture), text]
    assert api.thread(tag)["messages"][0]["content"] == blocks

    assert api.delete(f"/v1/files/{file['id']}").status_code == 204
    assert problem(api.get(f"/v1/files/{file['id']}/content")) == NOT_FOUND
    assert api.ask("And now?", thread_id=tag).done["status"] == "completed"
    assert "deleted" in model.requests[-1].messages[0]["content"][0]["text"]
    api.delete(f"/v1/threads/{tag}")
    assert stored_bytes(api) == note["size"]


def test_an_owner_lists_its_own_uploads_in_pages(api, tag):
    ana = api.browser("ana")
    upload(api.acting_for("bob"), b"Bob's")
    first, second, third = (upload(ana, b"Ana's").json() for _ in range(3))
    ana.ask([inline("image", "image/png", png(seed=1))], thread_id=tag)
    page = ana.get("/v1/files?limit=2").json()
    assert page["data"] == [third, second]
    assert ana.get(f"/v1/files?cursor={page['next_cursor']}").json() == {"data": [first], "next_cursor": None}
    assert api.acting_for("ana").get("/v1/files").json()["data"] == [third, second, first]
    assert api.get("/v1/files").json()["data"] == []


@pytest.mark.parametrize("name", ["orders.csv.gz", "scan.pdf.gz"])
def test_a_compressed_file_is_not_taken_for_what_is_inside_it(api, name):
    assert upload(api, gzip.compress(b"inside"), name, "application/gzip").json()["media_type"] == "application/gzip"


def test_inline_base64_becomes_a_file_that_goes_with_its_thread(api, fleet, model, tag):
    document, gate = pdf(seed=2), Gate()
    model.on(tag, gate)
    stream = api.start([inline("document", "application/pdf", document), {"type": "text", "text": tag}], thread_id=tag)
    assert gate.reached.wait(10)
    assert base64.b64encode(document)[:200] not in everything_in(fleet.redis)
    gate.set()
    stream.finish()

    source = api.thread(tag)["messages"][0]["content"][0]["source"]
    assert source.keys() == {"type", "file_id"}
    assert api.get(f"/v1/files/{source['file_id']}/content").content == document
    api.ask([{"type": "document", "source": source}], thread_id=tag, rewind_to=stream.run_id)
    assert model.requests[-1].messages == [
        {"role": "user", "content": [inline("document", "application/pdf", document)]}
    ]
    api.delete(f"/v1/threads/{tag}")
    assert problem(api.get(f"/v1/files/{source['file_id']}")) == NOT_FOUND and stored_bytes(api) == 0


def test_a_run_without_a_thread_keeps_its_input_only_with_store(api):
    blocks = [inline("image", "image/png", png(seed=3)), {"type": "text", "text": "é" * 200_000}]
    assert "input" not in api.run(api.ask(blocks).run_id) and stored_bytes(api) == 0

    run_id = api.ask(blocks, store=True).run_id
    assert stored_bytes(api) > 400_000
    image, text = api.run(run_id)["input"]
    assert text == blocks[1] and api.get(f"/v1/files/{image['source']['file_id']}/content").content == png(seed=3)


@pytest.mark.parametrize("shown", [True, False])
def test_a_tools_image_is_stored_by_reference_and_served_only_if_shown(api, fleet, model, tag, shown):
    model.on(tag, Call("draw" if shown else "draw_unseen", seed=4), "Drawn.")
    stream = api.ask(tag, thread_id=tag)
    api.ask("Again", thread_id=tag)
    picture = inline("image", "image/png", png(seed=4))
    assert [request.messages[2]["content"][0]["content"] for request in model.requests[1:]] == [[picture]] * 2
    assert picture["source"]["data"][:200] not in json.dumps([stream.events, api.thread(tag)])

    ((file_id,),) = fleet.sql("SELECT id FROM regie_files WHERE run_id = :id", id=stream.run_id)
    download = api.get(f"/v1/files/{file_id}/content")
    if shown:
        assert stream.of("tool_result")[0]["content"] == [reference("image", file_id)] and download.content == png(
            seed=4
        )
    else:
        assert problem(download) == problem(api.submit([reference("image", file_id)])) == NOT_FOUND


def test_a_large_client_result_stays_out_of_redis(api, fleet, model, tag):
    gate = Gate()
    model.on(tag, Call("locate"), gate)
    paused = api.ask(tag, thread_id=tag)
    rest = api.confirm(paused.run_id, {"id": paused.of("tool_use")[0]["id"], "result": "x" * 2 * MB + "THE-END"})
    assert gate.reached.wait(10)
    assert b"THE-END" not in everything_in(fleet.redis)
    assert model.requests[-1].tool_results[0]["content"].startswith("x" * 100_000)
    gate.set()
    assert rest.done["status"] == "completed"


def test_the_quota_refuses_new_input_and_never_a_tools_result(fleet, model, tag):
    api = fleet.api(user_max_stored_mb=1, max_stored_mb=1.5)
    ana, bob = api.browser("ana"), api.browser("bob")
    first = upload(ana, b"x" * (MB - 1000)).json()
    for refused in (
        upload(ana, b"x" * 1001),
        ana.submit("x" * 1001, thread_id=tag),
        ana.submit("x" * 1001, store=True),
    ):
        assert (*problem(refused), refused.json()["limit"]) == (429, "limit_exceeded", "user_max_stored_mb")
    assert upload(bob, b"x" * (MB // 2 + 1001)).json()["limit"] == "max_stored_mb"
    assert stored_bytes(ana) == stored_bytes(api) == MB - 1000

    model.on(tag, Call("draw", seed=5), "Drawn.")
    key = {"idempotency-key": tag}
    first_answer = ana.ask(tag, thread_id=tag, headers=key)
    assert first_answer.text == "Drawn." and stored_bytes(ana) > MB
    assert ana.submit("more", thread_id=tag).json()["limit"] == "user_max_stored_mb"
    assert ana.ask(tag, thread_id=tag, headers=key).run_id == first_answer.run_id
    ana.delete(f"/v1/files/{first['id']}")
    assert ana.ask("more", thread_id=tag).done["status"] == "completed"


def test_the_quota_is_exact_across_gateways(fleet):
    ana = fleet.api(user_max_stored_mb=1).browser("ana")
    callers = [ana.at(gateway) for gateway in fleet.gateways] * 6
    with ThreadPoolExecutor(len(callers)) as pool:
        statuses = list(pool.map(lambda caller: upload(caller, b"x" * (MB // 4)).status_code, callers))
    assert sorted(statuses) == [200] * 4 + [429] * 8 and stored_bytes(ana) == MB


def test_a_refused_run_leaves_no_file(fleet):
    api = fleet.api(runs_per_minute=0)
    assert api.submit([inline("image", "image/png", png(seed=6))], thread_id="t").status_code == 429
    assert stored_bytes(api) == 0 and api.get("/v1/threads").json()["data"] == []


def test_a_file_belongs_to_its_owner(api):
    ana = api.browser("ana")
    file = upload(ana, b"mine").json()
    assert api.get(f"/v1/files/{file['id']}").json() == file
    for other in (api, api.browser("bob")):
        assert problem(other.submit([reference("document", file["id"])])) == NOT_FOUND
    assert problem(ana.get(f"/v1/files/{upload(api, b'the backend').json()['id']}")) == NOT_FOUND


def test_a_mistake_with_a_file_is_refused_with_its_cause(api, model):
    def cause(response):
        assert problem(response) == INVALID
        return response.json()["detail"]

    assert "multipart" in cause(api.post("/v1/files", content=b"plain"))
    assert "`file`" in cause(api.post("/v1/files", files={"document": ("a.txt", "x")}))
    assert "multipart" in cause(
        api.post("/v1/files", content=b"x", headers={"content-type": "multipart/form-data; boundary=b"})
    )
    assert "empty" in cause(upload(api, b""))
    archive = upload(api, b"PK\3\4" + random.Random(1).randbytes(99), "a.zip").json()
    assert "images, PDFs and text" in cause(api.submit([reference("document", archive["id"])]))
    assert "base64" in cause(
        api.submit([{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "?!"}}])
    )
    assert problem(api.get("/v1/files/%00")) == NOT_FOUND and model.requests == []


def test_a_page_is_served_as_a_download_that_runs_nothing(api):
    file = upload(api, b"<script>alert(1)</script>", 'a"; x=\\.html', "text/html").json()
    headers = api.get(f"/v1/files/{file['id']}/content").headers
    assert headers["content-disposition"].startswith("attachment; ") and headers["content-disposition"].count(";") == 1
    assert "sandbox" in headers["content-security-policy"] and headers["x-content-type-options"] == "nosniff"
