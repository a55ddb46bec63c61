"""What a model can do, as the Models API tells it, or as far as its name does where that API is missing."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self, get_args

from regie.agent import Effort
from regie.model_names import ModelName
from regie_worker.model.sizes import MAX_REQUEST_BYTES

COMPACT = "compact_20260112"


class Platform(NamedTuple):
    """What a provider allows, whatever the model."""

    request_bytes: int = MAX_REQUEST_BYTES
    takes_urls: bool = True
    lacks: tuple[str, ...] = ()
    """How the names of the server tools and betas that it lacks begin."""

    def has(self, feature: str) -> bool:
        return not feature.replace("-", "_").startswith(self.lacks)


_ON_ANTHROPICS_SERVERS = ("advisor", "code_execution", "files_api", "mcp_", "skills", "web_fetch")
_PLATFORMS = {
    "": Platform(),
    "bedrock": Platform(20_000_000, takes_urls=False, lacks=(*_ON_ANTHROPICS_SERVERS, "web_search")),
    "vertex": Platform(30_000_000, takes_urls=False, lacks=_ON_ANTHROPICS_SERVERS),
    "foundry": Platform(lacks=("advisor",)),
}


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    context_window: int
    max_tokens: int | None = None
    adaptive_thinking: bool = True
    efforts: tuple[str, ...] = get_args(Effort)
    structured_outputs: bool = True
    compaction: bool = False
    platform: Platform = _PLATFORMS[""]

    @classmethod
    def of(cls, model: str, described: Any, listed_window: int) -> Self:
        """`described` is the answer of `GET /v1/models/{model}`. A cloud gives none, and a proxy may give a part."""

        def field(*path: str) -> Any:
            value = described
            for name in path:
                value = value.get(name) if isinstance(value, dict) else None
            return value

        def supports(*path: str, usually: bool) -> bool:
            return bool(field("capabilities", *path, "supported")) if field("capabilities", path[0]) else usually

        name = ModelName.of(model)
        is_recent, efforts = not name.version or name.version >= (4, 6), _usual_efforts(name)
        return cls(
            context_window=field("max_input_tokens") or listed_window,
            max_tokens=field("max_tokens") or None,
            adaptive_thinking=supports("thinking", "types", "adaptive", usually=is_recent),
            efforts=tuple(level for level in get_args(Effort) if supports("effort", level, usually=level in efforts)),
            structured_outputs=supports("structured_outputs", usually=True),
            compaction=supports("context_management", COMPACT, usually=is_recent and bool(name.cloud)),
            platform=_PLATFORMS[name.cloud],
        )


def _usual_efforts(name: ModelName) -> tuple[str, ...]:
    if not name.version or name.version > (4, 6):
        return get_args(Effort)
    if name.version == (4, 6):
        return "low", "medium", "high", "max"
    return ("low", "medium", "high") if "opus-4-5" in name.plain else ()
