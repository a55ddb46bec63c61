"""What a model call costs: list prices from `genai-prices`, unless the operator overrides them."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from genai_prices import Usage, calc_price
from genai_prices.types import ModelInfo, TieredPrices

from regie.live.records import NANO, TOKEN_COUNTS, Tokens
from regie.settings import Price

_PER_TOKEN = NANO / 1e6
_WEB_SEARCH = NANO // 100
_SERVER_RESULTS = {"web_search": (_WEB_SEARCH, 10_000), "web_fetch": (0, 20_000)}
"""The fee for one use, and the tokens that its result is taken to have."""
_USUAL_USES = 5
_SNAPSHOT = re.compile(r"-(\d{8}|latest|0)$")
_WIDEST_WINDOW = 1_000_000


class Rates(NamedTuple):
    """Nanodollars per token."""

    input: float
    output: float
    cache_write: float
    cache_read: float


class Prices:
    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._overrides = overrides
        self._listed: dict[str, ModelInfo | None] = {}

    def knows(self, model: str) -> bool:
        return model in self._overrides or self._listing(model) is not None

    def context_window(self, model: str) -> int:
        listing = self._listing(model)
        return (listing and listing.context_window) or _WIDEST_WINDOW

    def rates(self, model: str, prompt_tokens: int) -> Rates:
        if own := self._overrides.get(model):
            write = own.input * 1.25 if own.cache_write is None else own.cache_write
            read = own.input * 0.1 if own.cache_read is None else own.cache_read
            return Rates(*(dollars * _PER_TOKEN for dollars in (own.input, own.output, write, read)))
        listing = self._listing(model)
        assert listing, "agents with unknown prices are refused at start"
        listed = listing.get_prices(datetime.now(UTC))
        return Rates(*(_tier(getattr(listed, f"{name}_mtok"), prompt_tokens) * _PER_TOKEN for name in Rates._fields))

    def worst_case(
        self, model: str, prompt_tokens: int, max_tokens: int, server_tools: Sequence[Mapping[str, Any]] = ()
    ) -> int:
        """A call's cost with no help from the cache. Each use of a server tool adds a result and a reread."""
        rates = self.rates(model, prompt_tokens)
        writing = max(rates.input, rates.cache_write)
        cost = prompt_tokens * writing + max_tokens * rates.output
        for tool in server_tools:
            if found := _SERVER_RESULTS.get(str(tool["type"]).rpartition("_")[0]):
                fee, tokens = found[0], tool.get("max_content_tokens") or found[1]
                cost += (tool.get("max_uses") or _USUAL_USES) * (
                    fee + tokens * writing + prompt_tokens * rates.cache_read
                )
        return math.ceil(cost)

    def bill(self, model: str, usage: Mapping[str, Any]) -> Tokens:
        """The API's `usage`, priced. Compaction and advisors are counted only in its `iterations`."""
        totals = [0] * len(TOKEN_COUNTS)
        cost: float = (usage.get("server_tool_use") or {}).get("web_search_requests", 0) * _WEB_SEARCH
        for part in usage.get("iterations") or [usage]:
            counts = [part.get(name) or 0 for name in TOKEN_COUNTS]
            used = part["model"] if part.get("model") and self.knows(part["model"]) else model
            rates = self.rates(used, sum(counts) - counts[1])
            kept_an_hour = (part.get("cache_creation") or {}).get("ephemeral_1h_input_tokens", 0)
            cost += sum(count * rate for count, rate in zip(counts, rates, strict=True))
            cost += kept_an_hour * (2 * rates.input - rates.cache_write)
            totals = [total + count for total, count in zip(totals, counts, strict=True)]
        return Tokens(**dict(zip(TOKEN_COUNTS, totals, strict=True)), cost=round(cost))

    def _listing(self, model: str) -> ModelInfo | None:
        if model not in self._listed:
            try:
                near = calc_price(Usage(input_tokens=1), model, provider_id="anthropic").model
                # It matches by prefix, which would price a typo, or a newer model, as an older one.
                self._listed[model] = near if _SNAPSHOT.sub("", near.id) == _SNAPSHOT.sub("", model) else None
            except LookupError:
                self._listed[model] = None
        return self._listed[model]


def _tier(price: Any, prompt_tokens: int) -> float:
    if isinstance(price, TieredPrices):
        return float(next((tier.price for tier in reversed(price.tiers) if prompt_tokens > tier.start), price.base))
    return float(price or 0)
