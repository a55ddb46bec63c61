"""The parts of the AI SDK's messages, which its stream and its history spell alike."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from regie.wire import jsontext
from regie.wire.events import FileMade, PendingCall
from regie.wire.history import Block
from regie_gateway.protocols.translation import FAILED, HIDDEN

Part = dict[str, Any]


def tool_outcome(content: object, *, is_error: bool) -> tuple[str, Part]:
    """The state of a call that has run, and its fields. `content` is neither text nor blocks when it is hidden."""
    if is_error:
        return "output-error", {"errorText": content if isinstance(content, str) else FAILED}
    if isinstance(content, str) and content.startswith(("{", "[")):
        # A tool's dict or list reaches the model as JSON text, and a component wants it back as a value.
        with suppress(ValueError, RecursionError):
            return "output-available", {"output": jsontext.loads(content)}
    return "output-available", {"output": content if isinstance(content, str | list) else HIDDEN}


def source(citation: Block) -> Part:
    title = citation.get("title") or citation.get("document_title")
    if url := citation.get("url"):
        return {"type": "source-url", "sourceId": url, "url": url} | ({"title": title} if title else {})
    name = citation.get("source") or f"document-{citation.get('document_index', 0)}"
    media_type = "application/pdf" if citation.get("type") == "page_location" else "text/plain"
    return {"type": "source-document", "sourceId": name, "mediaType": media_type, "title": title or name}


def file(made: FileMade) -> Part:
    """Version 6 drops `filename`, and keeps `providerMetadata`."""
    about = {"mediaType": made.media_type, "filename": made.name, "providerMetadata": {"regie": made}}
    return {"type": "file", "url": f"/v1/files/{made.id}/content", **about}


def involves_client(pending: Sequence[PendingCall]) -> bool:
    """If so, no pending call is marked `providerExecuted`, or the SDK would post results ahead of approvals."""
    return any(call.needs == "result" for call in pending)


def result(output: Any) -> Part:
    return {"type": "data-result", "id": "result", "data": output}
