"""An agent as a worker serves it: its usual definition, and those that runs choose by their Context."""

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


class ServedAgent:
    def __init__(self, usual: Definition, prices: Prices, providers: Providers) -> None:
        self.usual, self._prices, self._providers = usual, prices, providers
        self._variants: dict[tuple[str, str | None, frozenset[str]], Definition] = {}

    async def variant(self, setup: Setup) -> Definition:
        """Raises ValueError for a model that cannot serve the agent."""
        usual, model = self.usual, str(ModelName.of(setup.model))
        key = model, setup.system, frozenset(setup.without)
        if not (variant := self._variants.get(key)):
            can = await capabilities_of(model, self._prices, self._providers)
            tools = [tool for tool in usual.tools.values() if tool.name not in setup.without]
            variant = Definition(usual.agent, model, can, tools, usual.state, usual.instructions, system=setup.system)
            self._variants = (self._variants if len(self._variants) < _REMEMBERED else {}) | {key: variant}
        return variant
