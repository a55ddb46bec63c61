"""An agent as a worker serves it: its definition on each model, and those that runs choose by their Context."""

from regie.model_names import ModelName
from regie.wire.history import Setup
from regie_worker.model.capabilities import Capabilities
from regie_worker.model.definition import Definition
from regie_worker.model.prices import Prices
from regie_worker.model.providers import Providers

_REMEMBERED = 256


async def capabilities_of(model: str, prices: Prices, providers: Providers) -> Capabilities:
    """Raises ValueError for a model with no price."""
    if not prices.knows(model):
        raise ValueError(f"no price is known for model {model!r}. Set one in REGIE_PRICES.")
    return Capabilities.of(model, await providers.of(model).describe(model), prices.context_window(model))


async def with_fallbacks(first: Definition, prices: Prices, providers: Providers) -> list[Definition]:
    """The definition, and the same on each of the agent's fallbacks. Raises ValueError for one that cannot serve it."""
    others = dict.fromkeys(str(ModelName.of(model)) for model in first.agent.fallback)
    return [first] + [
        first.on(model, await capabilities_of(model, prices, providers)) for model in others if model != first.model
    ]


class ServedAgent:
    def __init__(self, usual: list[Definition], prices: Prices, providers: Providers) -> None:
        self.usual, self._prices, self._providers = usual, prices, providers
        self._variants: dict[tuple[str, str | None, frozenset[str]], list[Definition]] = {}

    async def variants(self, setup: Setup) -> list[Definition]:
        """Raises ValueError for a model that cannot serve the agent."""
        model = str(ModelName.of(setup.model))
        key = model, setup.system, frozenset(setup.without)
        if not (found := self._variants.get(key)):
            can = await capabilities_of(model, self._prices, self._providers)
            first = self.usual[0].on(model, can, system=setup.system, without=setup.without)
            found = await with_fallbacks(first, self._prices, self._providers)
            self._variants = (self._variants if len(self._variants) < _REMEMBERED else {}) | {key: found}
        return found
