"""A tool's parameters as a JSON schema for the model, and the model's input as arguments."""

from collections.abc import Iterator, Mapping
from inspect import Parameter, isclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import docstring_parser
from pydantic import BaseModel, ConfigDict, create_model

from regie.tools.context import Context
from regie.tools.schemas import Schema
from regie.wire import jsontext

_PREFIX = "arg_"
"""Lets a parameter be called `json` or `model_id`, which a pydantic field cannot."""

Declared = type[BaseModel] | Mapping[str, Any]


class Parameters:
    def __init__(self, name: str, parameters: list[Parameter], fixed: set[str], declared: Declared | None) -> None:
        """`declared` stands in for the schema of the signature. Raises ValueError for what the model cannot fill."""
        self._takes_any = declared is not None and any(p.kind is p.VAR_KEYWORD for p in parameters)
        parameters = [p for p in parameters if not (self._takes_any and p.kind is p.VAR_KEYWORD)]
        for p in parameters:
            if p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
                raise ValueError(f"the model can only fill named parameters, not {p}")
            if p.annotation is p.empty and declared is None:
                raise ValueError(f"parameter {p.name!r} needs a type annotation")
        self._contexts = [p.name for p in parameters if _bare(p.annotation) in (Context, Context | None)]
        self._inputs = [p for p in parameters if p.name not in self._contexts]
        self._fixed, self._declared = fixed, declared
        only = self._inputs[0].annotation if len(self._inputs) == 1 else None
        self._whole = _is_model(only) and declared in (None, only)
        self._model: type[BaseModel]
        if self._whole:
            self._model = self._inputs[0].annotation
        elif declared is None or isinstance(declared, Mapping):
            self._model = self._model_of_signature(name)
        elif _is_model(declared):
            self._model = declared
            self._check(set(declared.model_fields))
        else:
            raise ValueError("input_schema is a pydantic model or a JSON schema")
        if isinstance(declared, Mapping):
            self._check(set(declared.get("properties", ())))

    def schema(self) -> Schema:
        schema = dict(self._declared) if isinstance(self._declared, Mapping) else self._model.model_json_schema()
        if "$ref" in schema:  # A recursive model; the API wants the object itself at the top.
            schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
        if schema.get("type") != "object":
            raise ValueError("its model must describe a JSON object")
        return schema

    def describe(self, schema: Schema, docstring: str) -> Schema:
        """Give each property that has no description the text in its `Annotated`, or else in the docstring."""
        texts = {
            name.strip(): entry.description
            for entry in docstring_parser.parse(docstring).params
            for name in entry.arg_name.split(",")
        }
        texts |= {p.name: text for p in self._inputs for text in _notes(p.annotation)}
        described = dict(schema.get("properties", {}))
        for name, text in texts.items():
            field = self._model.model_fields.get(_PREFIX + name)
            key = (field and field.alias) or name
            if text and isinstance(described.get(key), dict):
                described[key] = {"description": text} | described[key]
        return schema | {"properties": described} if described else schema

    def bind(self, given: dict[str, Any], context: Context) -> dict[str, Any]:
        valid = self._model.model_validate_json(jsontext.dumps(given))
        if self._whole:
            arguments: dict[str, Any] = {self._inputs[0].name: valid}
        else:
            prefix = "" if self._model is self._declared else _PREFIX
            extra = (valid.model_extra or {}) if self._takes_any else {}
            arguments = extra | {name.removeprefix(prefix): getattr(valid, name) for name in self._model.model_fields}
            arguments = {name: value for name, value in arguments.items() if name not in self._fixed}
        return arguments | dict.fromkeys(self._contexts, context)

    def _model_of_signature(self, name: str) -> type[BaseModel]:
        fields: dict[str, Any] = {
            _PREFIX + p.name: (
                Any if p.annotation is p.empty else p.annotation,
                ... if p.default is p.empty else p.default,
            )
            for p in self._inputs
        }
        config = ConfigDict(
            extra="allow" if self._takes_any else "forbid", alias_generator=lambda field: field.removeprefix(_PREFIX)
        )
        return create_model(name, __config__=config, **fields)

    def _check(self, declared: set[str]) -> None:
        if not self._takes_any and (unknown := declared - {p.name for p in self._inputs}):
            raise ValueError(f"input_schema has {sorted(unknown)}, which the function does not take")
        if missing := {p.name for p in self._inputs if p.default is p.empty} - declared:
            raise ValueError(f"input_schema lacks {sorted(missing)}, which the function needs")


def _is_model(annotation: Any) -> bool:
    return isclass(annotation) and issubclass(annotation, BaseModel)


def _bare(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def _notes(annotation: Any) -> Iterator[str]:
    """The plain strings and `Doc`s in `Annotated`, also where it is one side of a union."""
    if get_origin(annotation) is Annotated:
        notes = (getattr(note, "documentation", note) for note in get_args(annotation)[1:])
        if text := " ".join(note for note in notes if isinstance(note, str)):
            yield text
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _notes(member)
