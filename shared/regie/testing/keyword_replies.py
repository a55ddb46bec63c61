"""How the scripted model answers in `regie dev`, where there is no script: by matching words, with no wit at all."""

import json
import re
from typing import Any

from regie.testing.model import ModelRequest
from regie.testing.rules import blocks_of
from regie.testing.script import Call, Reply, Say

_PACE = 0.03
_COMMON = {"the", "and", "for", "with", "what", "this", "that", "get", "one", "from", "all", "any", "are", "you", "how"}
_FORMATS = {
    "date": "2027-01-01",
    "date-time": "2027-01-01T12:00:00Z",
    "email": "sample@example.com",
    "uri": "https://example.com",
}


def reply_by_keyword(request: ModelRequest) -> Reply:
    prompt, results = request.prompt, request.tool_results
    is_question = len(results) < len(blocks_of(request.messages[-1]["content"]))
    tools = [tool for tool in request.body.get("tools", ()) if "input_schema" in tool]
    if is_question and (fitting := _fitting(tools, prompt)):
        return [Call(tool["name"], **_sample(tool["input_schema"], tool["input_schema"], prompt)) for tool in fitting]
    if output := request.body.get("output_config", {}).get("format"):
        return Say(json.dumps(_sample(output["schema"], output["schema"], prompt)), _PACE)
    if not is_question:
        lines = [f"- {'It failed: ' if one.get('is_error') else ''}`{str(one['content'])[:500]}`" for one in results]
        return Say(
            "I am the **scripted model**, not Claude, so I can only repeat what the tools said:\n\n" + "\n".join(lines),
            _PACE,
        )
    names = ", ".join(f"`{tool['name']}`" for tool in tools)
    hint = f" Mention one of these tools and I will call it: {names}." if tools else ""
    return Say(f"I am the **scripted model**, not Claude. Set `ANTHROPIC_API_KEY` for real answers.{hint}", _PACE)


def _fitting(tools: list[dict[str, Any]], prompt: str) -> list[dict[str, Any]]:
    """The tools with a word of the prompt in their name or, failing that, the best match by description."""
    asked = _words(prompt)
    if named := [tool for tool in tools if asked & _words(tool["name"])]:
        return named
    best = max(tools, key=lambda tool: len(asked & _words(tool["description"])), default=None)
    return [best] if best and asked & _words(best["description"]) else []


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{3,}", text.lower())) - _COMMON


def _sample(schema: dict[str, Any], root: dict[str, Any], prompt: str, depth: int = 0) -> Any:
    """A value that fits the schema, with the prompt's numbers and proper names where they can go."""
    match schema:
        case _ if depth > 8:
            return None
        case {"$ref": reference}:
            return _sample(root["$defs"][reference.rpartition("/")[2]], root, prompt, depth + 1)
        case {"const": value} | {"enum": [value, *_]}:
            return value
        case {"anyOf": [first, *_]} | {"oneOf": [first, *_]}:
            return _sample(first, root, prompt, depth + 1)
        case {"type": "object"}:
            return {
                name: _sample(schema["properties"][name], root, prompt, depth + 1)
                for name in schema.get("required", ())
            }
        case {"type": "array"}:
            return [_sample(schema.get("items", {}), root, prompt, depth + 1)]
        case {"type": "integer" | "number"}:
            return int(found[0]) if (found := re.search(r"\d{1,9}", prompt)) else 1
        case {"type": "boolean"}:
            return True
    names = re.findall(r"(?<=\w )[A-Z][\w-]+(?: [A-Z][\w-]+)*", prompt)
    return _FORMATS.get(schema.get("format", "")) or (names[-1] if names else prompt[:100])
