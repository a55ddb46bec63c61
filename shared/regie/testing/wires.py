"""How each provider carries the Messages protocol: its routes, credentials, fields, events and errors."""

import base64
import hashlib
import hmac
import json
import re
import secrets
import struct
import zlib
from typing import Any, ClassVar
from urllib.parse import quote, unquote

import msgspec
from aiohttp import web

from regie.model_names import ModelName
from regie.testing.script import Refuse

AWS_KEY_ID, AWS_SECRET = "scripted", "scripted-secret"


class Wire:
    """Anthropic's own. One serves one request."""

    cloud: ClassVar[str] = ""
    content_type: ClassVar[str] = "text/event-stream"
    request_id_header: ClassVar[str] = "request-id"
    request_bytes: ClassVar[int] = 32_000_000
    image_megabytes: ClassVar[int] = 10
    takes_urls: ClassVar[bool] = True
    lacked_tools: ClassVar[tuple[str, ...]] = ()

    def __init__(self, http: web.BaseRequest) -> None:
        self.http = http
        self.betas = http.headers.get("anthropic-beta", "")
        self.route = http.path
        """The Messages API's path that the request stands for."""

    def admits(self, raw: bytes) -> bool:
        """Whether the request has credentials."""
        return True

    def read(self, raw: bytes) -> dict[str, Any]:
        """The body as the Messages API would have got it. Raises ValueError for what this provider refuses."""
        body: dict[str, Any] = self._translated(msgspec.json.decode(raw))
        for place, tool in enumerate(body.get("tools", ())):
            if tool.get("type", "").startswith(self.lacked_tools):
                raise ValueError(f"tools.{place}: Input tag '{tool['type']}' does not match any of the expected tags")
        return body

    def event(self, event: dict[str, Any]) -> bytes:
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()

    def count(self, tokens: int) -> web.Response:
        return web.json_response({"input_tokens": tokens})

    def headers(self) -> dict[str, str]:
        return {self.request_id_header: f"req_{secrets.token_hex(12)}"}

    def refuse(self, refuse: Refuse, *, bare: bool) -> web.Response:
        """A `bare` error has only its message, as behind a proxy."""
        body = {"type": "error", "error": {"message": refuse.message}} if bare else self.error(refuse)
        return web.json_response(body, status=refuse.status, headers=self.headers() | refuse.headers)

    def _translated(self, body: dict[str, Any]) -> dict[str, Any]:
        return body

    def error(self, refuse: Refuse) -> object:
        details = {"details": {"error_code": refuse.error_code, **refuse.details}} if refuse.error_code else {}
        return {"type": "error", "error": {"type": refuse.type, "message": refuse.message, **details}}


class Foundry(Wire):
    cloud, lacked_tools = "foundry", ("advisor",)
    _CODES: ClassVar = {401: "401", 404: "DeploymentNotFound", 429: "RateLimitReached"}

    def __init__(self, http: web.BaseRequest) -> None:
        super().__init__(http)
        self.route = http.path.removeprefix("/foundry/anthropic")

    def admits(self, raw: bytes) -> bool:
        return bool(self.http.headers.get("api-key") or self.http.headers.get("x-api-key"))

    def error(self, refuse: Refuse) -> object:
        if code := self._CODES.get(refuse.status):  # Azure's own gateway answers these.
            return {"error": {"code": code, "message": refuse.message}}
        return super().error(refuse)


class Vertex(Wire):
    cloud, request_bytes, image_megabytes, takes_urls = "vertex", 30_000_000, 5, False
    lacked_tools = ("advisor", "code_execution", "mcp_toolset", "web_fetch")
    _PATH = re.compile(r"/vertex/v1/projects/[^/]+/locations/[\w-]+/publishers/anthropic/models/([^/]+):(\w+)")
    _STATUSES: ClassVar = {
        401: "UNAUTHENTICATED",
        403: "PERMISSION_DENIED",
        404: "NOT_FOUND",
        429: "RESOURCE_EXHAUSTED",
        503: "UNAVAILABLE",
    }

    def __init__(self, http: web.BaseRequest) -> None:
        super().__init__(http)
        match (parts := self._PATH.fullmatch(http.path)) and parts.groups():
            case "count-tokens", "rawPredict":
                self.route, self._model = "/v1/messages/count_tokens", None
            case str(model), "streamRawPredict":
                self.route, self._model = "/v1/messages", model

    def admits(self, raw: bytes) -> bool:
        return self.http.headers.get("authorization", "").startswith("Bearer ")

    def _translated(self, body: dict[str, Any]) -> dict[str, Any]:
        _take_version(body, "vertex-2023-10-16", "2026-10-21")
        if self._model:
            _forbid(body, "model")
            if not body.get("stream"):
                raise ValueError("stream: must be true for streamRawPredict")
        return {"model": self._model, **body}

    def error(self, refuse: Refuse) -> object:
        if status := self._STATUSES.get(refuse.status):  # Google's own front end answers these, in a list.
            return [{"error": {"code": refuse.status, "message": refuse.message, "status": status}}]
        return {"type": "error", "error": {"type": refuse.type, "message": refuse.message}}


class Bedrock(Wire):
    cloud, request_bytes, image_megabytes, takes_urls = "bedrock", 20_000_000, 5, False
    content_type, request_id_header = "application/vnd.amazon.eventstream", "x-amzn-requestid"
    lacked_tools = (*Vertex.lacked_tools, "web_search")
    _PATH = re.compile(r"/bedrock/model/([^/]+)/(invoke-with-response-stream|count-tokens)")
    _SIGNATURE = re.compile(
        r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\d{8}/[\w-]+/bedrock/aws4_request), "
        r"SignedHeaders=(\S+), Signature=(\w+)"
    )
    _EXCEPTIONS: ClassVar = {
        "invalid_request_error": (400, "ValidationException"),
        "request_too_large": (413, "ValidationException"),
        "authentication_error": (403, "UnrecognizedClientException"),
        "permission_error": (403, "AccessDeniedException"),
        "not_found_error": (404, "ResourceNotFoundException"),
        "timeout_error": (408, "ModelTimeoutException"),
        "rate_limit_error": (429, "ThrottlingException"),
        "api_error": (500, "InternalServerException"),
        "overloaded_error": (503, "ServiceUnavailableException"),
    }

    def __init__(self, http: web.BaseRequest) -> None:
        super().__init__(http)
        if parts := self._PATH.fullmatch(http.raw_path):
            self._model, self._counts = ModelName(self.cloud, unquote(parts[1])), parts[2] == "count-tokens"
            self.route = "/v1/messages/count_tokens" if self._counts else "/v1/messages"

    def admits(self, raw: bytes) -> bool:
        """A signature is checked if it is made with the key whose secret is known here."""
        given = self.http.headers.get("authorization", "")
        if not (signed := self._SIGNATURE.fullmatch(given)):
            return given.startswith("Bearer ")
        key_id, scope, names, signature = signed.groups()
        return key_id != AWS_KEY_ID or signature == self._signature(scope, names, raw)

    def event(self, event: dict[str, Any]) -> bytes:
        if event["type"] == "error":
            kind = self._EXCEPTIONS.get(event["error"]["type"], (0, event["error"]["type"]))[1]
            headers = {":message-type": "exception", ":exception-type": kind[0].lower() + kind[1:]}
            return _frame(headers, {"message": event["error"]["message"]})
        chunk = {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "padding"}
        return _frame({":message-type": "event", ":event-type": "chunk"}, chunk)

    def count(self, tokens: int) -> web.Response:
        return web.json_response({"inputTokens": tokens})

    def refuse(self, refuse: Refuse, *, bare: bool) -> web.Response:
        status, kind = self._EXCEPTIONS.get(refuse.type, (refuse.status, refuse.type))
        headers = self.headers() | refuse.headers | {"x-amzn-errortype": f"{kind}:http://internal.amazon.com/coral/"}
        is_long = refuse.message.startswith("prompt is too long")
        message = "Input is too long for requested model." if is_long else refuse.message
        return web.json_response({"message": message}, status=status, headers=headers)

    def _translated(self, body: dict[str, Any]) -> dict[str, Any]:
        if self._counts:
            if self._model.geography:
                raise ValueError("The provided model doesn't support counting tokens.")
            body = msgspec.json.decode(base64.b64decode(body["input"]["invokeModel"]["body"]))
        is_early = (self._model.version or (0, 0)) < (4, 7)
        _take_version(body, "bedrock-2023-05-31", *(() if is_early else ["2026-10-21"]))
        _forbid(body, "model", "stream", "cache_control", "container")
        self.betas = ",".join(body.pop("anthropic_beta", ()))
        return {"model": self._model.id, "stream": True, **body}

    def _signature(self, scope: str, names: str, raw: bytes) -> str:
        headers = self.http.headers
        lines = "".join(f"{name}:{' '.join(headers.get(name, '').split())}\n" for name in names.split(";"))
        request = "\n".join(["POST", quote(self.http.raw_path), "", lines, names, hashlib.sha256(raw).hexdigest()])
        text = ["AWS4-HMAC-SHA256", headers.get("x-amz-date", ""), scope, hashlib.sha256(request.encode()).hexdigest()]
        key = f"AWS4{AWS_SECRET}".encode()
        for part in (*scope.split("/"), "\n".join(text)):
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex()


def wire_of(http: web.BaseRequest) -> Wire:
    return {kind.cloud: kind for kind in (Bedrock, Vertex, Foundry)}.get(http.path.split("/")[1], Wire)(http)


def _take_version(body: dict[str, Any], *known: str) -> None:
    if body.pop("anthropic_version", None) not in known:
        raise ValueError(f"anthropic_version: must be {' or '.join(known)}")


def _forbid(body: dict[str, Any], *names: str) -> None:
    for name in body.keys() & names:
        raise ValueError(f"{name}: Extra inputs are not permitted")


def _frame(headers: dict[str, str], payload: object) -> bytes:
    """An AWS event frame: its lengths and their checksum, headers that are strings, JSON, and a checksum of it all."""
    head = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in (headers | {":content-type": "application/json"}).items()
    )
    content = head + json.dumps(payload).encode()
    return _summed(_summed(struct.pack(">II", len(content) + 16, len(head))) + content)


def _summed(content: bytes) -> bytes:
    return content + struct.pack(">I", zlib.crc32(content))
