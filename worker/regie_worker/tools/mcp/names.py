"""Names that the API accepts, for tools and properties that have others."""

import re
from collections.abc import Callable

from regie.wire.digests import digest

_LONGEST = 64
NOT_IN_TOOLS, NOT_IN_PROPERTIES = re.compile(r"[^a-zA-Z0-9_-]"), re.compile(r"[^a-zA-Z0-9_.-]")


def fits(name: str, refused: re.Pattern[str]) -> bool:
    return 0 < len(name) <= _LONGEST and not refused.search(name)


def fitted(name: str, refused: re.Pattern[str], is_taken: Callable[[str], bool]) -> str:
    """Refused characters become `_`. What is too long or taken ends in a digest, which is the same on every worker."""
    candidate = plain = refused.sub("_", name)
    mark = name
    while not fits(candidate, refused) or is_taken(candidate):
        mark = digest(mark)[:8]
        candidate = f"{plain[: _LONGEST - 9]}_{mark}"
    return candidate
