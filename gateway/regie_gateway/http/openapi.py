"""The OpenAPI description. FastAPI describes the requests; this adds the msgspec views, events and problems."""

from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from regie.wire.events import EVENTS
from regie.wire.views import ProblemView, RunView
from regie_gateway.auth.callers import COOKIE
from regie_gateway.http.problems import MEDIA_TYPE, PROBLEMS
from regie_gateway.http.requests import MAX_NAME

Responses = dict[int | str, dict[str, Any]]
_components: dict[str, Any] = {}


def _schema(view: Any) -> dict[str, Any]:
    (schema,), components = msgspec.json.schema_components([view], ref_template="#/components/schemas/{name}")
    _components.update(components)
    return schema


def json_of(view: Any, description: str = "OK") -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": _schema(view)}}}


def answers(view: Any) -> Responses:
    return {200: json_of(view)}


JSON_LINES = "application/jsonl"


def lines_of(view: Any) -> Responses:
    return {200: {"description": "JSON Lines.", "content": {JSON_LINES: {"itemSchema": _schema(view)}}}}


def headers(**described: str) -> dict[str, Any]:
    """Optional request headers, as a route's `openapi_extra`."""
    text = {"type": "string", "maxLength": MAX_NAME}
    return {
        "parameters": [
            {"name": name.replace("_", "-"), "in": "header", "description": description, "schema": text}
            for name, description in described.items()
        ]
    }


def _event(name: str, data: dict[str, Any]) -> dict[str, Any]:
    fields = {"id": {"type": "string"}, "event": {"const": name}, "data": {"type": "string", **data}}
    return {"type": "object", "required": ["event", "data"], "properties": fields}


def _holding(schema: dict[str, Any]) -> dict[str, Any]:
    return {"contentMediaType": "application/json", "contentSchema": schema}


def _stream_of(event: dict[str, Any]) -> Responses:
    return {
        200: {"description": "Server-sent events, up to one `done`.", "content": {_SSE: {"itemSchema": event}}},
        204: {"description": "The caller has already seen the `done`."},
    }


_SSE = "text/event-stream"
_DATA = {name: _holding(_schema(kind)) for name, kind in EVENTS.items()}
_CHAT_DATA = {name: data for name, data in _DATA.items() if name not in ("text", "tool_use")} | {
    "token": _DATA["text"],
    "tool_call": _holding({"type": "object", "required": ["tool"], "properties": {"tool": {"type": "string"}}}),
    "done": {"const": "[DONE]"},
}
_EVENT, _CHAT_EVENT = ({"oneOf": [_event(*pair) for pair in data.items()]} for data in (_DATA, _CHAT_DATA))

STREAM = _stream_of({"$ref": "#/components/schemas/Event"})
CHAT_STREAM = _stream_of(_CHAT_EVENT)
IN_MODE: Responses = STREAM | {
    200: {
        "description": "The events or, in `wait` mode, the run.",
        "content": STREAM[200]["content"] | json_of(RunView)["content"],
    },
    202: json_of(RunView, "The run, still under way."),
}
CONTENT: Responses = {200: {"description": "The file's bytes.", "content": {"*/*": {}}}}
_FORM = {"type": "object", "required": ["file"], "properties": {"file": {"type": "string", "format": "binary"}}}
UPLOADS = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}}
RESUMES = headers(Last_Event_ID="Resume after this event.")
STARTS = headers(
    Last_Event_ID="Resume the run of this event instead of starting one.",
    Idempotency_Key="For 24 hours, the same key and body give the same run.",
)


def describe(app: FastAPI) -> dict[str, Any]:
    if app.openapi_schema:
        return app.openapi_schema
    whole = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    codes = "\n".join(f"- {status} `{code}`: {detail}" for code, (status, detail) in PROBLEMS.items())
    problem = {"description": codes, "content": {MEDIA_TYPE: {"schema": _schema(ProblemView)}}}
    for operation in (one for path in whole["paths"].values() for one in path.values() if "security" in one):
        operation["responses"].pop("422", None)
        operation["responses"]["default"] = {"$ref": "#/components/responses/Problem"}
        operation.setdefault("parameters", []).extend(
            headers(Regie_User="The user that an API key acts for.")["parameters"]
        )
    schemas = whole["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    assert schemas.keys() & _components.keys() <= {"Status"}, "a request and a view share a name"
    whole["components"] = {
        "schemas": schemas | _components | {"Event": _EVENT},
        "responses": {"Problem": problem},
        "securitySchemes": {
            "bearer": {"type": "http", "scheme": "bearer", "description": "An API key, a user token or a JWT."},
            "cookie": {"type": "apiKey", "in": "cookie", "name": COOKIE, "description": "A user token."},
        },
    }
    app.openapi_schema = whole
    return whole
