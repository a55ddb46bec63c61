"""What a model call costs: list prices from `genai-prices`, unless the operator overrides them."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from genai_prices import Usage, calc_price
from genai_prices.types import ModelInfo, TieredPrices

from regie.live.records import NANO, TOKEN_COUNTS, Tokens
from regie.model_names import ModelName
from regie.settings import Price

_PER_TOKEN = NANO / 1e6
_WEB_SEARCH = NANO // 100
_SERVER_RESULTS = {"web_search": (_WEB_SEARCH, 10_000), "web_fetch": (0, 20_000)}
"""The fee for one use, and the tokens that its result is taken to have."""
_USUAL_USES = 5
_SNAPSHOT = re.compile(r"-(\d{8}|latest|0)$")
_WIDEST_WINDOW = 1_000_000
_PROVIDER_IDS = {"": "anthropic", "bedrock": "aws", "vertex": "google", "foundry": "azure"}
_REGIONAL_PREMIUM = 1.1


class Rates(NamedTuple):
    """Nanodollars per token."""

    input: float
    output: float
    cache_write: float
    cache_read: float


class Prices:
    def __init__(self, overrides: Mapping[str, Price], share: float = 1) -> None:
        """`share` is how much of each token's price is charged."""
        self._share = share
        self._overrides = {ModelName.of(model): price for model, price in overrides.items()}
        self._vertex_is_regional = os.environ.get("CLOUD_ML_REGION", "global") != "global"
        self._listed: dict[str, ModelInfo | None] = {}

    def knows(self, model: str) -> bool:
        return ModelName.of(model) in self._overrides or self._listing(model) is not None

    def context_window(self, model: str) -> int:
        listing = self._listing(model)
        return (listing and listing.context_window) or _WIDEST_WINDOW

    def rates(self, model: str, prompt_tokens: int) -> Rates:
        return Rates(*(rate * self._share for rate in self._full_rates(model, prompt_tokens)))

    def _full_rates(self, model: str, prompt_tokens: int) -> Rates:
        if own := self._overrides.get(name := ModelName.of(model)):
            write = own.input * 1.25 if own.cache_write is None else own.cache_write
            read = own.input * 0.1 if own.cache_read is None else own.cache_read
            return Rates(*(dollars * _PER_TOKEN for dollars in (own.input, own.output, write, read)))
        listing = self._listing(model)
        assert listing, "agents with unknown prices are refused at start"
        listed = listing.get_prices(datetime.now(UTC))
        # The list has Bedrock's regional prices, but not Vertex's.
        is_dearer = name.cloud == "vertex" and self._vertex_is_regional and (name.version or (0, 0)) >= (4, 5)
        per_token = _PER_TOKEN * _REGIONAL_PREMIUM if is_dearer else _PER_TOKEN
        return Rates(*(_tier(getattr(listed, f"{kind}_mtok"), prompt_tokens) * per_token for kind in Rates._fields))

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
            advisor = None if ModelName.of(model).cloud else part.get("model")
            used = advisor if advisor and self.knows(advisor) else model
            rates = self.rates(used, sum(counts) - counts[1])
            kept_an_hour = (part.get("cache_creation") or {}).get("ephemeral_1h_input_tokens", 0)
            cost += sum(count * rate for count, rate in zip(counts, rates, strict=True))
            cost += kept_an_hour * (2 * rates.input - rates.cache_write)
            totals = [total + count for total, count in zip(totals, counts, strict=True)]
        return Tokens(**dict(zip(TOKEN_COUNTS, totals, strict=True)), cost=round(cost))

    def _listing(self, model: str) -> ModelInfo | None:
        if model not in self._listed:
            self._listed[model] = _look_up(ModelName.of(model))
        return self._listed[model]


def _look_up(name: ModelName) -> ModelInfo | None:
    """The list matches by prefix, which would price a typo, or a newer model, as an older one."""
    try:
        own = calc_price(Usage(input_tokens=1), name.plain, provider_id="anthropic").model
        if _SNAPSHOT.sub("", own.id) != _SNAPSHOT.sub("", name.plain) or name.geography == "us-gov":
            return None
        listed_as = name.plain
        if name.cloud == "bedrock":  # Every geography costs the same, and the list knows only some.
            listed_as = f"{'global' if name.geography == 'global' else 'us'}.anthropic.{name.plain}-v1:0"
        return calc_price(Usage(input_tokens=1), listed_as, provider_id=_PROVIDER_IDS[name.cloud]).model
    except LookupError:
        return None


def _tier(price: Any, prompt_tokens: int) -> float:
    if isinstance(price, TieredPrices):
        return float(next((tier.price for tier in reversed(price.tiers) if prompt_tokens > tier.start), price.base))
    return float(price or 0)
