"""Turns the text of an invoice into validated fields.

regie dev examples/extractor.py
regie chat        # then, as sample data: Invoice from Sample Supplies for 3 reams of paper, 12 EUR each
"""

from datetime import date
from typing import Literal

from pydantic import BaseModel, Field

from regie import Agent


class Line(BaseModel):
    description: str
    quantity: int = Field(gt=0)
    unit_price: float = Field(ge=0)


class Invoice(BaseModel):
    vendor: str
    due: date | None = Field(description="Null unless the invoice states it.")
    currency: Literal["EUR", "GBP", "USD"]
    lines: list[Line]


extractor = Agent(
    "extractor",
    description="Extracts the fields of an invoice.",
    system="Extract the invoice in the user's message. Copy what it says, and guess nothing.",
    output=Invoice,
)
