"""The providers of a worker's models, each opened when a model first needs it."""

from regie_worker.model.provider import Provider


class Providers:
    def __init__(self, *, slots: int, stall_timeout: float, scripted_model_url: str | None) -> None:
        self._slots, self._stall_timeout, self._scripted_model_url = slots, stall_timeout, scripted_model_url
        self._opened: dict[str, Provider] = {}

    def of(self, model: str) -> Provider:
        """Raises SetupError if the worker lacks what that provider needs."""
        if "" not in self._opened:
            self._opened[""] = Provider(
                slots=self._slots, stall_timeout=self._stall_timeout, scripted_model_url=self._scripted_model_url
            )
        return self._opened[""]

    async def aclose(self) -> None:
        for provider in self._opened.values():
            await provider.aclose()
