"""Large inputs."""

import base64
import random

from bench.rig.client import Request
from bench.rig.contenders import Server
from bench.rig.cue import Cue


def run_with_pdf(server: Server, megabytes: int) -> Request:
    """Random bytes behind a PDF's header: nothing on the way to the model looks inside."""
    data = base64.b64encode(b"%PDF-1.7\n" + random.randbytes(megabytes * 1_000_000)).decode()
    document = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}
    return server.request("/v1/runs", {"input": [document, {"type": "text", "text": str(Cue())}]})
