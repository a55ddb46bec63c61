"""Microsoft Foundry: the Messages API at a resource's address, where a deployment's name is the model."""

import os
from typing import Any

import anthropic

from regie.errors import SetupError
from regie_worker.model.provider import Client, Provider


class Foundry(Provider):
    name = "azure.ai.inference"

    def _connect(self, scripted_model_url: str | None, **options: Any) -> Client:
        if scripted_model_url:
            options |= {"base_url": f"{scripted_model_url}/foundry/anthropic", "api_key": "none"}
        elif not os.environ.get("ANTHROPIC_FOUNDRY_API_KEY"):
            raise SetupError("A `foundry:` model needs ANTHROPIC_FOUNDRY_API_KEY.")
        try:
            return anthropic.AsyncAnthropicFoundry(**options)
        except ValueError:
            raise SetupError(
                "A `foundry:` model needs either ANTHROPIC_FOUNDRY_RESOURCE or ANTHROPIC_FOUNDRY_BASE_URL."
            ) from None
