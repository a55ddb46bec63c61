"""The curl snippets of the docs, against `regie dev`."""

import os
import subprocess

from tests.support.dev import Dev
from tests.support.docs import snippets


def test_the_api_pages_snippets_start_runs_upload_and_approve(tmp_path):
    with Dev(tmp_path) as dev:
        variables = {"URL": dev.ready().api().url, "KEY": dev.key, "no_proxy": "127.0.0.1"}
        asking, uploading, approving = (
            subprocess.check_output(["bash", "-ec", snippet], env=os.environ | variables, text=True)
            for snippet in snippets("docs/api.md", "sh")
        )
    assert '"name":"get_time"' in asking and '"status":"completed"' in asking
    assert '"status":"completed"' in uploading
    assert "Product 3 is deleted." in approving and '"status":"completed"' in approving
