"""Files as people and tools send them: read by their bytes, the same on every route."""

import base64
import io
import json
import random
import struct
import subprocess
import sys
import zlib
from urllib.parse import quote

import pytest
from PIL import ExifTags, Image
from pypdf import PdfWriter

from regie.media import UnfitError, images, intake
from regie.testing import Call
from tests.support.api import problem
from tests.support.chunks import Chunks
from tests.support.samples import b64, pdf, png

CSV = "name;price\r\nCafé crème;4,50 €\r\n"
DOCX = b"PK\3\4\x14\0\0\0" + random.Random(1).randbytes(300)


def saved(image, kind, **options):
    image.save(written := io.BytesIO(), kind, **options)
    return written.getvalue()


def opened(block):
    return Image.open(io.BytesIO(base64.b64decode(block["source"]["data"])))


def encrypted(password):
    writer = PdfWriter(clone_from=io.BytesIO(pdf()))
    writer.encrypt(password, "owner", algorithm="AES-256")
    writer.write(written := io.BytesIO())
    return written.getvalue()


def png_that_claims(width, height):
    header = b"IHDR" + struct.pack("!2I5B", width, height, 8, 2, 0, 0, 0)
    return png()[:12] + header + struct.pack("!I", zlib.crc32(header)) + png()[33:]


def block(kind, media_type, data):
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}


def text_document(text):
    return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}}


def by_runs(api, content, media_type, thread):
    kind = "image" if media_type.startswith("image") else "document"
    return api.submit([block(kind, media_type, b64(content))], thread_id=thread, mode="wait")


def by_upload(api, content, media_type, thread):
    stored = api.post("/v1/files", files={"file": ("file", content, media_type)})
    if stored.is_error:
        return stored
    kind = "image" if stored.json()["media_type"].startswith("image/") else "document"
    source = {"type": "file", "file_id": stored.json()["id"]}
    return api.submit([{"type": kind, "source": source}], thread_id=thread, mode="wait")


def by_ai_sdk(api, content, media_type, thread):
    part = {"type": "file", "mediaType": media_type, "url": f"data:application/octet-stream;base64,{b64(content)}"}
    return api.post("/v1/ai-sdk/plain", json={"id": thread, "message": {"role": "user", "parts": [part]}})


def by_ag_ui(api, content, media_type, thread):
    part = {"type": "document", "source": {"type": "data", "value": b64(content), "mimeType": media_type}}
    messages = [{"id": "u", "role": "user", "content": [part]}]
    return api.post("/v1/ag-ui/plain", json={"threadId": thread, "runId": "r", "messages": messages})


routes = pytest.mark.parametrize("send", [by_runs, by_upload, by_ai_sdk, by_ag_ui])


@routes
def test_the_bytes_say_what_a_file_is(api, model, send):
    picture, document = block("image", "image/png", b64(png())), block("document", "application/pdf", b64(pdf()))
    cases = [
        (b"12:00 \x1b[31mdown\x1b[0m\n", "", text_document("12:00 \x1b[31mdown\x1b[0m\n")),
        (CSV.encode("cp1252"), "application/vnd.ms-excel", text_document(CSV)),
        (CSV.encode("iso8859-15"), "text/csv; charset=ISO-8859-15", text_document(CSV)),
        (png(), "image/jpeg", picture),
        (png(), "image/*", picture),
        (png(), "", picture),
        (pdf(), "application/octet-stream", document),
        (pdf(), "image/png", document),
    ]
    for number, (content, media_type, expected) in enumerate(cases):
        send(api, content, media_type, str(number)).raise_for_status()
        assert model.requests[number].messages[0]["content"] == [expected]


@routes
def test_a_bad_file_is_refused_with_its_cause_and_nothing_is_stored(api, model, tag, send):
    cases = [
        (b"<html>404</html>", "image/png", "not an image"),
        (png()[:2000], "image/png", "cut short"),
        (png_that_claims(11_000, 11_000), "image/png", "120,000,000 pixels"),
        (png_that_claims(100_000, 100_000), "image/png", "120,000,000 pixels"),
        (b"<html>404</html>", "application/pdf", "not a PDF"),
        (pdf()[:600], "application/pdf", "damaged"),
        (encrypted("secret"), "application/pdf", "encrypted"),
        (encrypted(""), "application/pdf", "encrypted"),
        (pdf(pages=601), "application/pdf", "601 pages"),
        (DOCX, "text/plain", "not text"),
        (b"\xef\xbb\xbf\r\n", "text/plain", "empty"),
    ]
    for content, media_type, cause in cases:
        refused = send(api, content, media_type, tag)
        assert problem(refused) == (422, "invalid_request") and cause in refused.json()["detail"]
    assert api.get("/v1/usage").json()["now"]["stored_mb"] == 0 and api.get("/v1/threads").json()["data"] == []
    assert model.requests == []


def test_a_message_that_the_model_would_refuse_is_refused_at_once(api, model):
    def cause(*blocks, **fields):
        refused = api.submit(blocks, thread_id="t", **fields)
        assert problem(refused) == (422, "invalid_request")
        return refused.json()["detail"]

    def address(url):
        return {"type": "document", "source": {"type": "url", "url": url}}

    long = block("document", "application/pdf", b64(pdf(pages=301)))
    assert "input.1: the data is not base64" in cause(long, block("document", "text/plain", "Door code 4471"))
    assert "600 pages" in cause(long, long)
    assert "images, PDFs and text" in cause(block("document", "", b64(DOCX)))
    assert ".docx" in cause(address("https://example.com/a/report.docx?signature=1"))
    assert "citations" in cause(text_document("A") | {"citations": {"enabled": True}}, agent="extractor")
    assert api.get("/v1/usage").json()["now"]["stored_mb"] == 0 and model.requests == []

    fetched = [address("https://example.com/pdf/2301.00001"), address("https://example.com/a.docx?format=pdf")]
    api.ask(fetched)
    assert model.requests[0].messages[0]["content"] == fetched


@pytest.mark.parametrize(
    "data",
    [
        f"data:image/png;base64,{b64(png())}",
        base64.encodebytes(png()).decode().replace("\n", "\r\n"),
        base64.urlsafe_b64encode(png()).decode().rstrip("="),
    ],
    ids=["data URL", "line breaks", "URL-safe"],
)
async def test_base64_is_read_in_its_usual_forms(data):
    assert await intake.read_block(block("image", "", data)) == ({"type": "image"}, (png(), "image/png", None))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((CSV, name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")),
        ("name,city\nZoë Müller\0,Köln\n", "utf-8"),
        ("BMW,3\nP1,café\n", "cp1252"),
        pytest.param("1,plain\n" * 50_000 + "2,Crème brûlée\n", "cp1252", id="late accent"),
        ("imię;miasto\nŁukasz;Łódź\nMałgorzata;Gdańsk\n", "cp1250"),
        ("Имя;Город\nИван;Москва\nОльга;Казань\n", "cp1251"),
        ("名前,住所\n山田太郎,東京都です\n", "cp932"),
        ("A PDF starts with %PDF-1.7\n", "ascii"),
    ],
)
async def test_text_is_read_as_it_was_saved(text, encoding):
    assert (await intake.read_file(text.encode(encoding), "")).content.decode("utf-8-sig") == text


async def test_utf8_that_was_cut_inside_a_character_is_still_utf8():
    assert (await intake.read_file("Café crème €".encode()[:-1], "")).content.decode() == "Café crème \ufffd"


async def test_a_pdf_has_its_pages_counted_and_must_fit_in_a_request():
    assert (await intake.read_file(pdf(pages=600), "")).pages == 600
    with pytest.raises(UnfitError, match="too large"):
        await intake.read_file(pdf(padding=24_000_000), "")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "WEBP"])
def test_an_image_that_the_api_takes_is_left_as_it_is(kind):
    content = saved(Image.new("RGB", (8000, 16), "red"), kind)
    assert images.admit(content) == images.fit(content, 8000) == (content, f"image/{kind.lower()}")


@pytest.mark.parametrize(
    ("kind", "mode", "colour", "seen"),
    [
        ("BMP", "RGB", (255, 0, 0), (255, 0, 0, 255)),
        ("AVIF", "RGB", (255, 0, 0), (255, 0, 0, 255)),
        ("TIFF", "CMYK", (0, 255, 255, 0), (255, 0, 0, 255)),
        ("TIFF", "RGBA", (255, 0, 0, 100), (255, 0, 0, 100)),
    ],
)
def test_other_formats_are_converted(kind, mode, colour, seen):
    content, media_type = images.admit(saved(Image.new(mode, (30, 20), colour), kind))
    image = Image.open(io.BytesIO(content), formats=["PNG", "JPEG"])
    assert (image.size, image.get_format_mimetype()) == ((30, 20), media_type)
    assert image.convert("RGBA").getpixel((9, 9)) == pytest.approx(seen, abs=4)


def test_a_scan_keeps_its_greys_and_loses_no_page():
    scan = Image.frombytes("I;16", (3, 1), struct.pack("<3H", 0, 30_000, 60_000))
    assert list(Image.open(io.BytesIO(images.admit(saved(scan, "TIFF"))[0])).tobytes()) == pytest.approx(
        [0, 128, 255], abs=1
    )
    with pytest.raises(UnfitError, match="several pages"):
        images.admit(saved(scan, "TIFF", save_all=True, append_images=[scan]))


def test_a_15_mb_photo_is_scaled_the_right_way_up(api, model):
    photo = Image.frombytes("RGB", (4200, 2000), random.Random(1).randbytes(3 * 4200 * 2000))
    photo.paste("red", (0, 0, 200, 200))
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    content = saved(photo, "JPEG", quality=100, exif=exif)
    assert len(content) > 15_000_000
    api.ask([block("image", "image/jpeg", b64(content))])
    (sent,) = model.requests[0].messages[0]["content"]
    image = opened(sent)
    assert len(sent["source"]["data"]) <= 10_000_000 and image.size == (1905, 4000) and not image.getexif()
    assert image.getpixel((image.width - 50, 50)) == pytest.approx((255, 0, 0), abs=4)


def test_fit_scales_the_same_way_each_time_and_refuses_what_is_no_image():
    content, media_type = images.fit(png(width=300, height=60), 100)
    assert (Image.open(io.BytesIO(content)).size, media_type) == ((100, 20), "image/png")
    assert images.fit(png(width=300, height=60), 100)[0] == content
    with pytest.raises(ValueError, match="not an image"):
        images.fit(pdf(), 100)


def test_a_tools_tall_image_is_scaled_once_and_arrives_beside_another_result(api, model, tag):
    model.on(tag, [Call("draw", seed=1, width=128, height=9000), Call("echo", text="4471")], "Seen.")
    assert api.ask(tag, thread_id=tag).text == "Seen."
    api.ask("Again", thread_id=tag)
    drawn, echoed = model.requests[1].tool_results
    assert opened(drawn["content"][0]).size == (57, 4000) and echoed["content"] == "4471"
    assert model.requests[2].messages[2]["content"][0]["content"] == drawn["content"]


def supply(api, model, tag, result):
    """What the model is sent for a client tool's result."""
    model.on(tag, Call("locate"), "Seen.")
    paused = api.ask(tag)
    assert api.confirm(paused.run_id, {"id": paused.of("tool_use")[0]["id"], "result": result}).finish().text == "Seen."
    return model.requests[-1].tool_results[0]["content"]


def test_a_client_tool_answers_with_an_image(api, model, tag):
    sent = supply(api, model, tag, block("image", "image/jpeg", f"data:image/jpeg;base64,{b64(png())}"))
    assert sent == [block("image", "image/png", b64(png()))]


def test_an_image_that_only_fits_once_scaled_is_not_cut_from_a_result(api, model, tag):
    bitmap = saved(Image.new("RGB", (3000, 2000), "red"), "BMP")
    (sent,) = supply(api, model, tag, [block("image", "image/bmp", b64(bitmap))])
    assert len(b64(bitmap)) > 20 * 2**20 and opened(sent).size == (3000, 2000)


def test_a_bad_file_in_a_result_gives_way_to_a_note(api, model, tag):
    archive = api.post("/v1/files", files={"file": ("a.zip", DOCX)}).json()
    result = [
        block("image", "image/png", b64(png()[:2000])),
        block("document", "application/pdf", b64(encrypted("secret"))),
        {"type": "image", "source": {"type": "file", "file_id": archive["id"]}},
        block("document", "text/csv", b64(CSV.encode("cp1252"))),
        block("document", "text/plain", b64(b"x" * 200_000)),
        {"type": "text", "text": "4471"},
    ]
    cut, locked, mistaken, table, long, text = supply(api, model, tag, result)
    assert "cut short" in cut["text"] and "encrypted" in locked["text"] and "left out" in mistaken["text"]
    assert long["source"]["data"].startswith("x" * 100_000 + "\n[Cut")
    assert (table, text) == (text_document(CSV), result[-1])


def test_a_client_cannot_name_a_file_that_the_provider_keeps(api, model, tag):
    result = [{"type": "document", "source": {"type": "file", "file_id": "file_011CNha8iCJcU1wXNR6q4V8w"}}]
    assert json.loads(supply(api, model, tag, result)) == result


def test_an_ag_ui_tool_message_holds_an_image(api, model, tag):
    def run(*messages):
        return Chunks(api, "POST", "/v1/ag-ui/plain", {"threadId": tag, "runId": "r", "messages": messages})

    model.on(tag, Call("locate"), "Seen.")
    question = {"id": "1", "role": "user", "content": tag}
    call_id = run(question).one("TOOL_CALL_START")["toolCallId"]
    part = {"type": "image", "source": {"type": "data", "value": b64(png()), "mimeType": "image/png"}}
    run(question, {"id": "2", "role": "tool", "toolCallId": call_id, "content": [part]}).one("RUN_FINISHED")
    assert model.requests[-1].tool_results[0]["content"] == [block("image", "image/png", b64(png()))]


def test_a_thread_id_with_a_line_break_is_readable(api):
    for thread_id in ("a\nb", "a\n", "a\r\n/b"):
        api.ask("Hello", thread_id=thread_id)
        path = quote(thread_id, safe="")
        assert api.thread(path)["id"] == thread_id and len(api.get(f"/v1/ai-sdk/plain/{path}").json()) == 2
        assert api.delete(f"/v1/threads/{path}").status_code == 204


def test_the_libraries_are_not_imported_until_a_file_comes():
    code = "import sys, regie.media.intake; print({'PIL', 'pypdf', 'chardet'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_png_with_damaged_metadata_is_taken_without_it():
    sound = saved(Image.new("RGB", (2, 2)), "PNG")
    damaged = sound[:33] + struct.pack(">I", 3) + b"tEXta\0b" + bytes(4) + sound[33:]
    assert images.admit(damaged) == (sound, "image/png")
