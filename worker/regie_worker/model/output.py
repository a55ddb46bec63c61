"""The schema of an agent's structured output, as the API takes it."""

from typing import Any

import anthropic
from pydantic import BaseModel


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
    return anthropic.transform_schema(model)
