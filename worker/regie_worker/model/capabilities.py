"""What a model can do, as the Models API tells it, or as far as its name does where that API is missing."""

import re
from dataclasses import dataclass
from typing import Any, Self, get_args

from regie.agent import Effort

COMPACT = "compact_20260112"

_WITHOUT_ADAPTIVE_THINKING = re.compile(r"claude-(3|(haiku|sonnet|opus)-4(-[015]\b|-\d{8}|$))")


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    context_window: int
    max_tokens: int | None = None
    adaptive_thinking: bool = True
    efforts: tuple[str, ...] = get_args(Effort)
    structured_outputs: bool = True
    compaction: bool = False

    @classmethod
    def of(cls, model: str, described: Any, listed_window: int) -> Self:
        """`described` is the answer of `GET /v1/models/{model}`. A proxy may give none, or a part."""

        def field(*path: str) -> Any:
            value = described
            for name in path:
                value = value.get(name) if isinstance(value, dict) else None
            return value

        def supports(*path: str, usually: bool) -> bool:
            return bool(field("capabilities", *path, "supported")) if field("capabilities", path[0]) else usually

        is_recent = not _WITHOUT_ADAPTIVE_THINKING.search(model)
        takes_effort = is_recent or "opus-4-5" in model
        return cls(
            context_window=field("max_input_tokens") or listed_window,
            max_tokens=field("max_tokens") or None,
            adaptive_thinking=supports("thinking", "types", "adaptive", usually=is_recent),
            efforts=tuple(level for level in get_args(Effort) if supports("effort", level, usually=takes_effort)),
            structured_outputs=supports("structured_outputs", usually=True),
            compaction=supports("context_management", COMPACT, usually=False),
        )
