"""The providers of a worker's models, each opened when a model first needs it."""

import importlib
from collections.abc import Collection

from regie.errors import SetupError
from regie.model_names import ModelName
from regie_worker.model.provider import Anthropic, Provider


class Providers:
    def __init__(
        self, *, slots: int, stall_timeout: float, scripted_model_url: str | None, real_clouds: Collection[str] = ()
    ) -> None:
        """The scripted model, if there is one, stands in for all providers but the `real_clouds`."""
        self._slots, self._stall_timeout = slots, stall_timeout
        self._scripted_model_url, self._real_clouds = scripted_model_url, real_clouds
        self._opened: dict[str, Provider] = {}

    def of(self, model: str) -> Provider:
        """Raises SetupError if the worker lacks a library or a variable that the model's provider needs."""
        cloud = ModelName.of(model).cloud
        if cloud not in self._opened:
            self._opened[cloud] = _kind(cloud)(
                slots=self._slots,
                stall_timeout=self._stall_timeout,
                scripted_model_url=self._scripted_model_url if self.is_scripted(model) else None,
            )
        return self._opened[cloud]

    def is_scripted(self, model: str) -> bool:
        return bool(self._scripted_model_url) and ModelName.of(model).cloud not in self._real_clouds

    async def aclose(self) -> None:
        for provider in self._opened.values():
            await provider.aclose()


def _kind(cloud: str) -> type[Provider]:
    if not cloud:
        return Anthropic
    try:
        kind: type[Provider] = getattr(importlib.import_module(f"regie_worker.model.clouds.{cloud}"), cloud.title())
    except ModuleNotFoundError as error:
        raise SetupError(
            f"A `{cloud}:` model needs {error.name}. Install Régie with its extra: regie[{cloud}]."
        ) from None
    return kind
