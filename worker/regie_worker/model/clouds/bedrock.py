"""Amazon Bedrock's `InvokeModelWithResponseStream`: signed requests, answered in AWS event frames."""

import asyncio
from collections.abc import Awaitable, Mapping
from typing import Any
from urllib.parse import quote

import anthropic
import boto3
import msgspec
from botocore.eventstream import EventStreamBuffer, EventStreamMessage, ParserError
from botocore.exceptions import BotoCoreError, ClientError

from regie.errors import SetupError
from regie.model_names import ModelName
from regie.wire.history import Block
from regie.wire.reasons import Reason
from regie_worker.model.clouds.rewriting import API_VERSION, taken_apart
from regie_worker.model.failures import ModelError
from regie_worker.model.provider import Client, Feed, Post, Provider

_FIRST_API_VERSION = "bedrock-2023-05-31"
"""The only one that models before 4.7 take."""


class _Chunk(msgspec.Struct):
    event: bytes = msgspec.field(name="bytes")


_chunk = msgspec.json.Decoder(_Chunk).decode


class Bedrock(Provider):
    name = "aws.bedrock"

    def _connect(self, scripted_model_url: str | None, **options: Any) -> Client:
        if scripted_model_url:
            options |= {"base_url": f"{scripted_model_url}/bedrock", "aws_region": "us-east-1", "api_key": "none"}
        try:
            client = anthropic.AsyncAnthropicBedrock(**options)
        except ValueError:
            raise SetupError("A `bedrock:` model needs AWS_REGION, or an AWS profile that has a region.") from None
        except BotoCoreError as error:
            raise SetupError(f"A `bedrock:` model needs AWS settings that work. {error}") from None
        self._has_credentials = bool(client.api_key)
        return client

    async def _sign_in(self) -> None:
        """Only to fail early. The SDK finds them again, and renews them, in a thread."""
        if self._has_credentials:
            return
        try:
            self._has_credentials = bool(await asyncio.to_thread(lambda: boto3.Session().get_credentials()))
        except (BotoCoreError, ClientError) as error:
            raise SetupError(f"A `bedrock:` model needs AWS credentials that work. {error}") from None
        if not self._has_credentials:
            raise SetupError(
                "A `bedrock:` model needs AWS credentials: a role, AWS_PROFILE, AWS_BEARER_TOKEN_BEDROCK, "
                "or AWS_ACCESS_KEY_ID with AWS_SECRET_ACCESS_KEY."
            )

    def _streaming(self, body: bytes, headers: Mapping[str, str]) -> Post:
        model, fields = taken_apart("bedrock", body)
        del fields["stream"]
        others = dict(headers)
        if betas := others.pop("anthropic-beta", None):
            fields["anthropic_beta"] = betas.split(",")
        return Post(_path(model.id, "invoke-with-response-stream"), _invocation(model, fields), others)

    def _counting(self, model: ModelName, messages: list[Block]) -> Post:
        asked = {"input": {"invokeModel": {"body": _invocation(model, {"max_tokens": 1024, "messages": messages})}}}
        # It counts for a foundation model, and not for an inference profile.
        foundation = model.id.rpartition(f"{model.geography}.")[2] if model.geography else model.id
        return Post(_path(foundation, "count-tokens"), msgspec.json.encode(asked), {})

    def _unwrapping(self, feed: Feed) -> Feed:
        frames = EventStreamBuffer()

        def unwrap(chunk: bytes) -> Awaitable[object] | None:
            frames.add_data(chunk)
            try:
                events = b"".join(map(_as_event, frames))
            except (ParserError, ValueError, LookupError) as error:
                raise ModelError(Reason.UNAVAILABLE, f"malformed stream: {error!r}") from None
            return feed(events) if events else None

        return unwrap

    def _meaning_of(self, error: Exception) -> Reason | None:
        if isinstance(error, ClientError):  # From STS, for a role.
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
            is_passing = status >= 500 or "Throttl" in error.response.get("Error", {}).get("Code", "")
            return Reason.UNAVAILABLE if is_passing else Reason.AUTH
        is_of_credentials = isinstance(error, RuntimeError) and "credentials" in str(error).lower()
        return Reason.AUTH if is_of_credentials or isinstance(error, BotoCoreError) else None


def _path(model_id: str, action: str) -> str:
    return f"/model/{quote(model_id, safe=':')}/{action}"


def _invocation(model: ModelName, fields: dict[str, Any]) -> bytes:
    version = API_VERSION if model.version and model.version >= (4, 7) else _FIRST_API_VERSION
    return msgspec.json.encode({"anthropic_version": version, **fields})


def _as_event(frame: EventStreamMessage) -> bytes:
    """The line that the Messages API would send for this frame. An exception becomes its `error` event."""
    match frame.headers:
        case {":event-type": "chunk"}:
            event = _chunk(frame.payload).event.replace(b"\n", b" ")
        case {":exception-type": kind}:
            said = msgspec.json.decode(frame.payload, type=dict[str, Any])
            event = msgspec.json.encode({"type": "error", "error": said | {"type": kind}})
        case {":error-code": kind}:
            said = {"type": kind, "message": frame.headers.get(":error-message")}
            event = msgspec.json.encode({"type": "error", "error": said})
        case _:
            return b""
    return b"data:%b\n" % event
