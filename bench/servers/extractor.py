"""The shop, and an agent with structured output."""

from pydantic import BaseModel

from bench.servers.agents import shop
from regie import Agent

__all__ = ["extractor", "shop"]


class Invoice(BaseModel):
    vendor: str
    total: float


extractor = Agent("extractor", system="Extract the invoice.", output=Invoice)
