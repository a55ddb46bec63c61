"""Google Cloud's Vertex AI: `streamRawPredict`, with a token that is renewed as it expires."""

import asyncio
import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import anthropic
import google.auth
import msgspec
from google.auth.exceptions import GoogleAuthError

from regie.errors import SetupError
from regie.model_names import ModelName
from regie.wire.history import Block
from regie.wire.reasons import Reason
from regie_worker.model.clouds.rewriting import API_VERSION, taken_apart
from regie_worker.model.provider import Client, Post, Provider

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class Vertex(Provider):
    name = "gcp.vertex_ai"
    _client: anthropic.AsyncAnthropicVertex

    def _connect(self, scripted_model_url: str | None, **options: Any) -> Client:
        if scripted_model_url:
            options |= {"region": "global", "project_id": "scripted", "access_token": "none"}
            options["base_url"] = f"{scripted_model_url}/vertex/v1"
        elif not os.environ.get("CLOUD_ML_REGION"):
            raise SetupError("A `vertex:` model needs CLOUD_ML_REGION, such as global.")
        client = anthropic.AsyncAnthropicVertex(**options)
        # ANTHROPIC_CUSTOM_HEADERS may hold a token, as for a proxy.
        self._has_token = bool(client.access_token) or "authorization" in map(str.lower, client.default_headers)
        return client

    async def _sign_in(self) -> None:
        """The credentials may name the project, which the path needs. The SDK gets their tokens, in a thread."""
        client = self._client
        if not (self._has_token or client.credentials):
            try:
                client.credentials, project = await asyncio.to_thread(google.auth.default, [_SCOPE])
            except GoogleAuthError as error:
                raise SetupError(f"A `vertex:` model needs Google's Application Default Credentials. {error}") from None
            client.project_id = client.project_id or project
        if not client.project_id:
            raise SetupError("A `vertex:` model needs ANTHROPIC_VERTEX_PROJECT_ID.")

    def _streaming(self, body: bytes, headers: Mapping[str, str]) -> Post:
        model, fields = taken_apart("vertex", body)
        return self._post(f"{quote(model.id, safe='@')}:streamRawPredict", fields, headers)

    def _counting(self, model: ModelName, messages: list[Block]) -> Post:
        return self._post("count-tokens:rawPredict", {"model": model.id, "messages": messages}, {})

    def _post(self, action: str, fields: dict[str, Any], headers: Mapping[str, str]) -> Post:
        place = f"/projects/{self._client.project_id}/locations/{self._client.region}"
        body = msgspec.json.encode({"anthropic_version": API_VERSION, **fields})
        return Post(f"{place}/publishers/anthropic/models/{action}", body, headers)

    def _meaning_of(self, error: Exception) -> Reason | None:
        if isinstance(error, GoogleAuthError):
            return Reason.UNAVAILABLE if error.retryable else Reason.AUTH
        return None
