"""schemathesis against our own OpenAPI description."""

import subprocess
import sys

import pytest

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Left to chance, nearly every request would stop at the name of an agent, or at a header.
CONFIG = """
[dictionaries.agents]
values = ["plain", "thinker"]

[parameters]
"path.agent" = { dictionary = "agents", probability = 0.8 }
"body.agent" = { dictionary = "agents", probability = 0.8 }
"""


@pytest.mark.timeout(900)
def test_no_generated_request_gets_a_server_error_or_an_undescribed_answer(own_fleet):
    fleet = own_fleet(default_agent="plain", queue_timeout=1).up()
    api = fleet.api(role="admin", runs_per_minute=10**6, user_runs_per_minute=10**6)
    (fleet.folder / "schemathesis.toml").write_text(CONFIG)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json", "--checks", CHECKS]
    command += ["--header", f"Authorization: Bearer {api.key}", "--seed", "1", "--max-examples", "40", "--no-color"]
    command += ["--generation-database", "none", "--suppress-health-check", "all", "--phases", "coverage,fuzzing"]
    result = subprocess.run(command, cwd=fleet.folder, capture_output=True, text=True)
    print(result.stdout[-9000:], result.stderr)
    assert result.returncode == 0
    assert '"level":"error"' not in fleet.gateways[0].log + fleet.workers[0].log
    assert len(fleet.model.requests) > 20 and fleet.model.refusals == []
