"""Walks over a tool's JSON schema."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from regie.wire import jsontext

Schema = dict[str, Any]

_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_DATA = ("default", "const", "enum", "examples")
_TYPES = {dict: "object", list: "array", type(None): "null"}


def without_descriptions(schema: Any) -> Any:
    """The schema less its `description` keywords. A property of that name stays."""
    if isinstance(schema, list):
        return [without_descriptions(one) for one in schema]
    if not isinstance(schema, dict):
        return schema
    bare = {}
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            bare[keyword] = {name: without_descriptions(one) for name, one in value.items()}
        elif keyword != "description":
            bare[keyword] = value if keyword in _DATA else without_descriptions(value)
    return bare


def parse_strings(given: dict[str, Any], root: Schema) -> dict[str, Any]:
    """The model's input, with JSON in a string parsed wherever the schema takes an object or a list, and no string."""

    def walk(value: Any, schemas: list[Any]) -> Any:
        if not schemas or not isinstance(value, str | dict | list):
            return value
        followed: set[str] = set()
        choices = [choice for schema in schemas for choice in _choices(schema, root, followed)]
        if isinstance(value, str):
            value = _parse(value, {kind for choice in choices for kind in _types(choice)})
        if isinstance(value, dict):
            objects = [choice for choice in choices if "object" in _types(choice)]
            return {name: walk(one, _of_property(objects, name)) for name, one in value.items()}
        if isinstance(value, list):
            arrays = [choice for choice in choices if "array" in _types(choice)]
            return [walk(one, [_of_item(array, index) for array in arrays]) for index, one in enumerate(value)]
        return value

    parsed: dict[str, Any] = walk(given, [root])
    return parsed


def _parse(text: str, types: set[str]) -> Any:
    if "string" not in types and types & {"object", "array"}:
        with suppress(ValueError, RecursionError):
            value = jsontext.loads(json.dumps(json.loads(text, strict=False)))  # Models leave line breaks unescaped.
            if _TYPES.get(type(value)) in types:
                return value
    return text


def _choices(schema: Any, root: Schema, followed: set[str]) -> Iterator[Schema]:
    """The plain schemas behind references and unions. One that cannot be found takes anything."""
    if not isinstance(schema, dict):
        yield from [{}] if schema else []
    elif isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for step in reference.split("/")[1:]:
            target = target.get(step, {}) if isinstance(target, dict) else {}
        if reference not in followed:
            followed.add(reference)
            yield from _choices(target, root, followed)
    elif "type" not in schema and (members := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")):
        for member in members:
            yield from _choices(member, root, followed)
    else:
        yield schema


def _types(schema: Schema) -> list[str]:
    kind = schema.get("type", ["string", *_TYPES.values()])
    return kind if isinstance(kind, list) else [kind]


def _of_property(objects: list[Schema], name: str) -> list[Any]:
    named = [one["properties"][name] for one in objects if name in one.get("properties", ())]
    return named + [one.get("additionalProperties", True) for one in objects if not one.get("properties")]


def _of_item(array: Schema, index: int) -> Any:
    first = array.get("prefixItems", ())
    return first[index] if index < len(first) else array.get("items", True)
