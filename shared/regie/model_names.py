"""A model's name: the cloud that serves it, if any, and the id that it has there."""

import functools
import re
from typing import NamedTuple, Self

CLOUDS = ("bedrock", "vertex", "foundry")

_VERSION = re.compile(r"claude-(?:(?:haiku|sonnet|opus|fable|mythos)-)?([3-9])(?:-(\d\d?))?\b")
_PUBLISHED_ID = re.compile(rf"(([a-z-]+\.)?anthropic\.)?{_VERSION.pattern}", re.I)
_BEDROCK_ID = re.compile(r"(?:.*/)?(?:([a-z-]+)\.)?anthropic\.(claude-.+?)(?:-v\d+(?::\w+)*)?")


class ModelName(NamedTuple):
    cloud: str
    """Empty for Anthropic's own API, and for whatever stands at `ANTHROPIC_BASE_URL`."""
    id: str

    @classmethod
    @functools.lru_cache(1024)
    def of(cls, name: str) -> Self:
        """Letter case and spaces are forgiven, except within an id that its owner chose."""
        cloud, colon, given = name.partition(":")
        if not colon or (cloud := cloud.strip().lower()) not in CLOUDS:
            cloud, given = "", name
        given = given.strip()
        return cls(cloud, given.lower() if _PUBLISHED_ID.match(given) else given)

    def __str__(self) -> str:
        return f"{self.cloud}:{self.id}" if self.cloud else self.id

    @property
    def plain(self) -> str:
        """The id as Anthropic spells it. An id that does not name its model stays as it is."""
        if self.cloud == "bedrock" and (parts := _BEDROCK_ID.fullmatch(self.id)):
            return parts[2]
        return self.id.replace("@", "-") if self.cloud == "vertex" else self.id

    @property
    def geography(self) -> str | None:
        """Where a Bedrock inference profile routes, such as `us` or `global`."""
        return parts[1] if (parts := _BEDROCK_ID.fullmatch(self.id)) else None

    @property
    def version(self) -> tuple[int, int] | None:
        """Claude's, such as (4, 6), if the id tells."""
        return (int(parts[1]), int(parts[2] or 0)) if (parts := _VERSION.search(self.id)) else None
