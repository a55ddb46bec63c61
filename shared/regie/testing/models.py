"""What the scripted model knows of each model: its limits, and its answer for `GET /v1/models/{id}`."""

import re
from dataclasses import dataclass
from typing import Any, Self

_LEVELS = ("low", "medium", "high", "xhigh", "max")
_BEFORE_4_6 = re.compile(r"claude-(3|\w+-4(-[015]\b|-\d{8}|$))")


@dataclass(frozen=True)
class ModelFacts:
    id: str
    context_window: int
    max_tokens: int
    is_recent: bool
    """Whether it has adaptive thinking and compaction."""
    efforts: tuple[str, ...]

    @classmethod
    def of(cls, model: str, context_window: int | None = None) -> Self:
        if _BEFORE_4_6.search(model):
            return cls(model, context_window or 200_000, 64_000, False, _LEVELS[:3] if "opus-4-5" in model else ())
        efforts = tuple(level for level in _LEVELS if level != "xhigh" or "-4-6" not in model)
        return cls(model, context_window or 1_000_000, 128_000, True, efforts)

    def describe(self) -> dict[str, Any]:
        def can(supported: object = True, **parts: object) -> dict[str, Any]:
            return {"supported": bool(supported), **parts}

        capabilities = {
            "context_management": can(compact_20260112=can(self.is_recent)),
            "effort": can(self.efforts, **{level: can(level in self.efforts) for level in _LEVELS}),
            "thinking": can(types={"adaptive": can(self.is_recent)}),
            **dict.fromkeys(("image_input", "pdf_input", "citations", "structured_outputs"), can()),
        }
        limits = {"max_input_tokens": self.context_window, "max_tokens": self.max_tokens}
        return {"type": "model", "id": self.id, "display_name": self.id, "capabilities": capabilities, **limits}
