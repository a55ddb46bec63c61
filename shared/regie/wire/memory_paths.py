"""The paths of an agent's memory. They name rows of a table, and never reach a file system."""

import re

ROOT = "/memories"
MAX_LENGTH = 255
_UNFIT = re.compile(r"[\x00-\x1f\x7f-\x9f\\\ud800-\udfff]|%(25)*(2e|2f|5c)", re.IGNORECASE)


class BadPathError(ValueError):
    pass


def normal(path: str) -> str:
    """The one spelling of a path. Raises BadPathError for one that is not plainly within /memories."""
    if len(path) > MAX_LENGTH:
        raise BadPathError(f"A path may have {MAX_LENGTH} characters at most.")
    if _UNFIT.search(path):
        raise BadPathError(f"The path {path!r} has a backslash, a control character, or an encoded dot or slash.")
    names = [name for name in path.split("/") if name not in ("", ".")]
    if not path.startswith("/") or names[:1] != [ROOT[1:]] or ".." in names:
        raise BadPathError(f"The path {path!r} must start with {ROOT}, and may not have '..' in it.")
    return "/" + "/".join(names)
