"""An agent's structured output: its schema as the API takes it, and the validation of what comes back."""

from collections.abc import Iterator
from typing import Any

import anthropic
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from regie.wire import jsontext

_MOST_UNIONS, _MOST_OPTIONAL = 16, 24
_MOST_FAULTS = 20


def output_schema(model: type[BaseModel]) -> dict[str, Any]:
    """Raises ValueError for a model that the API would refuse, or fill wrongly."""
    whole = model.model_json_schema()

    def check(schema: dict[str, Any], place: str, within: tuple[str, ...]) -> None:
        if name := schema.get("$ref", "").rpartition("/")[2]:
            if name in within:
                raise ValueError(f"{place} makes {name} recursive, which the API refuses")
            return check(whole["$defs"][name], name, (*within, name))
        if schema.get("type") == "object" and "properties" not in schema:
            raise ValueError(f"{place} is a dict with free keys, which the API would leave empty; use a list of models")
        if "prefixItems" in schema:
            raise ValueError(f"{place} is a tuple, whose items' types the API would lose; use a model")
        for field, part in schema.get("properties", {}).items():
            check(part, f"{place}.{field}", within)
        for part in (schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
            if part:
                check(part, place, within)
        return None

    check(whole, model.__name__, ())
    objects = [part for part in _parts(whole) if isinstance(part.get("properties"), dict)]
    fields = [
        (name in part.get("required", ()), field) for part in objects for name, field in part["properties"].items()
    ]
    if (unions := sum(bool(field.keys() & {"anyOf", "oneOf"}) for _, field in fields)) > _MOST_UNIONS:
        raise ValueError(
            f"{model.__name__} has {unions} fields that are nullable or unions, and the API takes {_MOST_UNIONS}"
        )
    if (optional := sum(not is_required for is_required, _ in fields)) > _MOST_OPTIONAL:
        raise ValueError(f"{model.__name__} has {optional} fields with defaults, and the API takes {_MOST_OPTIONAL}")
    return anthropic.transform_schema(model)


def validate(model: type[BaseModel], text: str, tried: tuple[str, ...] = ()) -> BaseModel:
    """The output, or pydantic's ValidationError. The API does not hold the model to the case of an enum's values."""
    try:
        return model.model_validate_json(text)
    except ValidationError as invalid:
        miscased = [
            fault for fault in invalid.errors() if fault["type"] in ("enum", "literal_error", "union_tag_invalid")
        ]
        if not miscased or text in tried:  # Two members of a union may each want their own case.
            raise
        value, schema = jsontext.loads(text), model.model_json_schema()
        options = {option for part in _parts(schema) for option in _options(part)}
        if not sum(_mend_case(value, fault, options) for fault in miscased):
            raise
    return validate(model, jsontext.dumps(value), (*tried, text))


def correction(invalid: ValidationError) -> str:
    """What the model is told of an output that is not valid."""
    faults = (
        f"- {'.'.join(map(str, fault['loc'])) or 'the whole'}: {fault['msg']}"
        for fault in invalid.errors()[:_MOST_FAULTS]
    )
    return jsontext.mend("\n".join(["That output is not valid. Give all of it again, with these put right:", *faults]))


def _mend_case(value: Any, fault: ErrorDetails, options: set[str]) -> bool:
    """Put the one option that differs only in case where the fault is. Returns whether that changed anything."""
    context = fault.get("ctx", {})
    steps: list[Any] = [*fault["loc"], *context.get("discriminator", "").replace("'", "").split(" | ")]
    parent: Any = None
    for step in steps:
        # The place also has the names of a union's members, which are not in the value.
        if (isinstance(value, dict) and step in value) or (isinstance(value, list) and isinstance(step, int)):
            parent, key, value = value, step, value[step]
    expected = context.get("expected") or context.get("expected_tags", "")
    meant = [
        one for one in options if repr(one) in expected and isinstance(value, str) and _plain(one) == _plain(value)
    ]
    if parent is None or len(meant) != 1 or value == meant[0]:
        return False
    parent[key] = meant[0]
    return True


def _plain(text: str) -> str:
    return text.strip().casefold()


def _options(schema: dict[str, Any]) -> list[str]:
    listed = schema["enum"] if isinstance(schema.get("enum"), list) else [schema.get("const")]
    return [option for option in listed if isinstance(option, str)]


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    """A schema, and every schema within it."""
    if isinstance(schema, dict):
        yield schema
        named = [part for group in ("$defs", "properties") for part in schema.get(group, {}).values()]
        for part in (
            *named,
            schema.get("items"),
            *schema.get("anyOf", ()),
            *schema.get("oneOf", ()),
            *schema.get("allOf", ()),
        ):
            yield from _parts(part)
