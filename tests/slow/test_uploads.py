import base64

from regie.testing import Gate, Say
from tests.support.samples import pdf


def test_a_20_mb_pdf_reaches_the_model_whole_while_another_stream_goes_on(api, model, tag):
    data = base64.b64encode(pdf(padding=20 * 2**20)).decode()
    document = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}
    uploaded, answering = Gate(), Gate()
    model.on("neighbour", Say(["before ", uploaded, "after"]))
    model.on(tag, ["Reading. ", answering, "Read."])
    neighbour = api.start("neighbour")
    neighbour.until("text")

    reader = api.acting_for("ana").start([document, {"type": "text", "text": tag}])
    reader.until("text")
    uploaded.set()
    assert neighbour.finish().text == "before after"
    answering.set()
    assert reader.finish().text == "Reading. Read."
    assert model.requests[-1].messages[0]["content"][0] == document
