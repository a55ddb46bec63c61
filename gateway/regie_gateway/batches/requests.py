"""The bodies of the routes for batches."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, SkipValidation, model_validator

from regie_gateway.http.requests import Attributes, Body, Input, Name, TrimmedName

MAX_VALUES = 500_000
"""JSON values in one of these bodies. Its items are validated a few at a time, so it may have more than others."""


def _as_text(value: object) -> object:
    return str(value) if type(value) is int else value


class ItemRequest(Body):
    id: Annotated[Name, BeforeValidator(_as_text)] | None = Field(default=None, description="By default, its index.")
    input: Input
    metadata: Attributes | None = None


class BatchRequest(Body):
    agent: TrimmedName | None = None
    items: list[SkipValidation[ItemRequest]] = Field(default_factory=list)
    economy: bool = Field(default=False, description="Send every model call through the provider's Message Batches.")
    draft: bool = Field(default=False, description="Run nothing until the batch is started.")

    @model_validator(mode="after")
    def _has_items(self) -> Self:
        if not self.items and not self.draft:
            raise ValueError("a batch needs items, unless it is a draft")
        return self


class MoreItemsRequest(Body):
    items: list[SkipValidation[ItemRequest]] = Field(min_length=1, description="Each needs an `id`.")
