"""A tool's input schema as the API takes it, and the way back for the model's arguments.

The API wants JSON Schema 2020-12, plain property names, and at the top an object with no `anyOf`, `oneOf` or `allOf`.
A rule that cannot stay a keyword moves into a description: the model still reads it, and the server checks it.
"""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from regie.wire import jsontext
from regie_worker.tools.mcp.names import NOT_IN_PROPERTIES, fits, fitted

Json = dict[str, Any]

_COMBINED = ("allOf", "anyOf", "oneOf")
_CONDITIONAL = ("not", "if", "then", "else")
_ONE_SCHEMA = {*_CONDITIONAL, "items", "contains", "unevaluatedItems", "contentSchema"}
_ONE_SCHEMA |= {"additionalProperties", "unevaluatedProperties", "propertyNames"}
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_ADDRESSING = {"$schema", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$defs", "definitions"}
_DEFS = "#/$defs/"
_MOST_PARTS = 500
"""References that fan out can make a short schema stand for billions of parts."""
_METASCHEMA = Draft202012Validator(Draft202012Validator.META_SCHEMA)


class InputSchema:
    def __init__(self, given: Json) -> None:
        """Raises ValueError for a schema that no arguments can match."""
        self._given_text = jsontext.dumps(given)
        self._aliases: dict[str, str] = {}
        self._defs: Json = {}
        self._def_names: dict[int, str] = {}
        self._flattened = 0
        self._dialect = specification_with(str(given.get("$schema")), default=DRAFT202012)
        self._root = self._convert(given, Registry().resolver_with_root(self._dialect.create_resource(given)))
        top = self._flatten(self._root, frozenset())
        if "object" not in top.get("type", "object"):
            raise ValueError("its input is not an object")
        top |= {"type": "object"} | ({"$defs": self._defs} if self._defs else {})
        unchanged = top == {keyword: value for keyword, value in given.items() if keyword != "$schema"}
        self.declared: Json = given if unchanged else top

    def restore(self, arguments: Json) -> Json:
        """The model's arguments, under the server's names."""
        originals = {alias: name for name, alias in self._aliases.items()}
        restored: Json = self._restore(arguments, [self._root], originals) if originals else arguments
        return restored

    def _convert(self, given: Any, resolver: Any) -> Any:
        if isinstance(given, bool):
            return given
        if not isinstance(given, dict):
            return _noted({}, jsontext.dumps(given))
        resolver = resolver.in_subresource(self._dialect.create_resource(given))
        schema: Json = {}
        rest: Json = {}
        for keyword, value in _modernised(given).items():
            match keyword, value:
                case _ if keyword in _ADDRESSING:
                    pass  # Whatever is referred to gets a new place in $defs.
                case _, str() if keyword in _REFERENCES:
                    try:
                        schema["$ref"] = self._define(value, resolver)
                    except (Unresolvable, AttributeError):  # Nothing is fetched, and no malformed schema searched.
                        rest[keyword] = value
                case "properties", dict():
                    schema[keyword] = {self._alias(name): self._property(name, value[name], resolver) for name in value}
                case "required", list() if all(isinstance(name, str) for name in value):
                    schema[keyword] = list(dict.fromkeys(map(self._alias, value)))
                case "dependentRequired", dict() if _is_valid(keyword, value):
                    schema[keyword] = {self._alias(name): list(map(self._alias, value[name])) for name in value}
                case "dependentSchemas", dict():
                    schema[keyword] = {self._alias(name): self._convert(value[name], resolver) for name in value}
                case "patternProperties", dict():
                    schema[keyword] = {pattern: self._convert(value[pattern], resolver) for pattern in value}
                case "allOf" | "anyOf" | "oneOf" | "prefixItems", [_, *_]:
                    schema[keyword] = [self._convert(one, resolver) for one in value]
                case _ if keyword in _ONE_SCHEMA:
                    schema[keyword] = self._convert(value, resolver)
                case _ if _is_valid(keyword, value):
                    schema[keyword] = value
                case _ if value is not None:
                    rest[keyword] = value
        for keyword in schema.keys() & {"const", "enum", "default", "examples"}:
            schema[keyword] = _renamed(schema[keyword], self._aliases)
        return _noted(schema, jsontext.dumps(rest)) if rest else schema

    def _alias(self, name: str) -> str:
        def is_taken(alias: str) -> bool:
            return f'"{alias}"' in self._given_text or alias in self._aliases.values()

        if not fits(name, NOT_IN_PROPERTIES) and name not in self._aliases:
            self._aliases[name] = fitted(name, NOT_IN_PROPERTIES, is_taken)
        return self._aliases.get(name, name)

    def _property(self, name: str, given: Any, resolver: Any) -> Any:
        schema = self._convert(given, resolver)
        if name in self._aliases and schema is not False:
            return _noted({} if schema is True else schema, f"Stands for {jsontext.dumps(name)}.")
        return schema

    def _define(self, reference: str, resolver: Any) -> str:
        """Put what a reference points at in `$defs`, where no renaming moves it. Returns the new reference."""
        target = resolver.lookup(reference)
        if not (name := self._def_names.get(id(target.contents))):
            name = fitted(re.split("[/#]", reference)[-1] or "input", NOT_IN_PROPERTIES, self._defs.__contains__)
            self._def_names[id(target.contents)], self._defs[name] = name, True
            self._defs[name] = self._convert(target.contents, target.resolver)
        return _DEFS + name

    def _flatten(self, schema: Any, entered: frozenset[str]) -> Json:
        """One object with the properties of all its parts. How alternatives go together is kept as a description."""
        if not isinstance(schema, dict):
            return {}
        self._flattened += 1
        if self._flattened > _MOST_PARTS:
            raise ValueError("it combines too many schemas")
        flat = {keyword: value for keyword, value in schema.items() if keyword not in (*_COMBINED, "$ref")}
        if (reference := schema.get("$ref")) and reference not in entered:
            flat = _both(flat, self._flatten(self._defs[reference.removeprefix(_DEFS)], entered | {reference}))
        for part in schema.get("allOf", ()):
            flat = _both(flat, self._flatten(part, entered))
        for keyword in ("anyOf", "oneOf"):
            if options := [self._flatten(option, entered) for option in schema.get(keyword, ())]:
                rule = f"The input must also match {jsontext.dumps({keyword: schema[keyword]})}"
                either = _either(options)
                either["properties"] |= flat.get("properties", {})  # One option must not narrow what all share.
                flat = _noted(_both(flat, either), rule)
        return flat

    def _restore(self, value: Any, schemas: list[Any], originals: Mapping[str, str]) -> Any:
        """Only a key that a schema names at its place is an alias. The keys of a free map are data."""
        parts = [part for schema in schemas for part in self._parts(schema, set())]
        if isinstance(value, list):
            return [self._restore(one, list(_of_item(parts, place)), originals) for place, one in enumerate(value)]
        if not isinstance(value, dict):
            return value
        named = {name for part in parts for name in _names(part)}
        return {
            originals.get(key, key) if key in named else key: self._restore(one, list(_of_key(parts, key)), originals)
            for key, one in value.items()
        }

    def _parts(self, schema: Any, seen: set[int]) -> Iterator[Json]:
        """A schema, and all that speak of the same value."""
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            inner = [self._defs.get(schema.get("$ref", "").removeprefix(_DEFS)), *map(schema.get, _CONDITIONAL)]
            inner += [one for keyword in _COMBINED for one in schema.get(keyword, ())]
            for one in (*inner, *schema.get("dependentSchemas", {}).values()):
                yield from self._parts(one, seen)


def _modernised(given: Json) -> Json:
    """With the keywords of earlier drafts as 2020-12 spells them."""
    schema = dict(given)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("dependencies"), dict):
        for name, needs in schema.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            schema[keyword] = schema.get(keyword, {}) | {name: needs}
    return schema


def _is_valid(keyword: str, value: Any) -> bool:
    return _is_valid_text(jsontext.dumps({keyword: value}))


@functools.lru_cache(256)
def _is_valid_text(schema: str) -> bool:
    return bool(_METASCHEMA.is_valid(jsontext.loads(schema)))


def _noted(schema: Json, note: str) -> Json:
    return schema | {"description": f"{schema.get('description', '')}\n{note}".strip()}


def _renamed(value: Any, aliases: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {aliases.get(key, key): _renamed(one, aliases) for key, one in value.items()}
    return [_renamed(one, aliases) for one in value] if isinstance(value, list) else value


def _both(first: Json, second: Json) -> Json:
    both = second | first
    for keyword in (keyword for keyword in second if first.get(keyword, second[keyword]) != second[keyword]):
        if keyword == "properties":
            both[keyword] = _properties([first, second], "allOf")
        elif keyword == "required":
            both[keyword] = list(dict.fromkeys(first[keyword] + second[keyword]))
        elif keyword == "description":
            both = _noted(both, second[keyword])
        elif keyword not in ("type", "title"):
            both = _noted(both, f"The input must also match {jsontext.dumps({keyword: second[keyword]})}")
    return both


def _either(options: list[Json]) -> Json:
    objects = [option for option in options if "object" in option.get("type", "object")]
    if not objects:
        raise ValueError("its input is not an object")
    required = [name for name in objects[0].get("required", ()) if all(name in o.get("required", ()) for o in objects)]
    return {"properties": _properties(objects, "anyOf")} | ({"required": required} if required else {})


def _properties(schemas: list[Json], combined: str) -> Json:
    found: dict[str, list[Any]] = {}
    for schema in schemas:
        for name, one in schema.get("properties", {}).items():
            if one not in found.setdefault(name, []):
                found[name].append(one)
    return {name: kinds[0] if len(kinds) == 1 else {combined: kinds} for name, kinds in found.items()}


def _names(schema: Json) -> Iterator[str]:
    for keyword in ("properties", "required", "dependentSchemas", "dependentRequired"):
        yield from schema.get(keyword, ())
    for names in schema.get("dependentRequired", {}).values():
        yield from names


def _of_item(schemas: list[Json], place: int) -> Iterator[Any]:
    for schema in schemas:
        yield from schema.get("prefixItems", [])[place : place + 1] or map(schema.get, ("items", "unevaluatedItems"))
        yield schema.get("contains")


def _of_key(schemas: list[Json], key: str) -> Iterator[Any]:
    for schema in schemas:
        if key in schema.get("properties", ()):
            yield schema["properties"][key]
        else:  # A pattern is not run: it is the server's, in another dialect, and could take for ever.
            yield from schema.get("patternProperties", {}).values()
            yield from map(schema.get, ("additionalProperties", "unevaluatedProperties"))
