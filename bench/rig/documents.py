"""Large inputs."""

import base64

from bench.rig.client import Request
from bench.rig.contenders import Server
from bench.rig.cue import Cue
from tests.support.samples import pdf


def run_with_pdf(server: Server, megabytes: int) -> Request:
    """One blank page, and random bytes up to that size."""
    data = base64.b64encode(pdf(padding=megabytes * 1_000_000)).decode()
    document = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}
    return server.request("/v1/runs", {"input": [document, {"type": "text", "text": str(Cue())}]})
