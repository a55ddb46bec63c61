"""The variables that point each cloud's client at the scripted model, with credentials that are good nowhere else."""

import json
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from regie.testing.wires import AWS_KEY_ID, AWS_SECRET


def cloud_variables(url: str, folder: Path) -> dict[str, str]:
    """For the scripted model at `url`. Google takes credentials only as a file, which is written in `folder`."""
    key = rsa.generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    account = {
        "type": "service_account",
        "project_id": "scripted",
        "client_email": "scripted@example.invalid",
        "private_key": key.decode(),
        "token_uri": f"{url}/vertex/token",
    }
    (file := folder / "scripted-service-account.json").write_text(json.dumps(account))
    return {
        "ANTHROPIC_BEDROCK_BASE_URL": f"{url}/bedrock",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": AWS_KEY_ID,
        "AWS_SECRET_ACCESS_KEY": AWS_SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "ANTHROPIC_VERTEX_BASE_URL": f"{url}/vertex/v1",
        "CLOUD_ML_REGION": "global",
        "GOOGLE_APPLICATION_CREDENTIALS": str(file.resolve()),
        "ANTHROPIC_FOUNDRY_BASE_URL": f"{url}/foundry/anthropic",
        "ANTHROPIC_FOUNDRY_API_KEY": "scripted",
    }
