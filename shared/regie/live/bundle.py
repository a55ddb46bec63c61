"""Builds a Lua script from its file and the modules that it requires, since Redis itself has no `require`.

A script in `lua/` returns a function of one argument. `require('name')` gives what `lua/lib/name.lua` returns, and
`require('python.name')` a constant that Python owns. A module runs when it is first required, once for each call.
"""

import functools
import hashlib
import re
from bisect import bisect_right
from dataclasses import dataclass
from importlib import resources
from typing import get_args

import msgspec

from regie.live.records import BUCKETS, LOST_EVENTS, NANO, TOKEN_COUNTS, Limits, Run
from regie.wire.history import SUPERSEDED
from regie.wire.reasons import Reason
from regie.wire.states import TRANSITIONS

LUA = resources.files("regie.live") / "lua"

_REQUIRE = re.compile(r"require\('([\w.]+)'\)")
_LOADER = """
local modules, loaded = {}, {}
local function require(name)
  if loaded[name] == nil then loaded[name] = modules[name]() end
  return loaded[name]
end
"""


@dataclass(frozen=True)
class Script:
    name: str
    source: str
    sha: str
    files: list[tuple[int, str]]
    """Each file, after the number of the line before its first."""

    def explain(self, error: str) -> str:
        """Redis's error, with its lines numbered as in their files."""

        def place(match: re.Match[str]) -> str:
            line = int(match[1])
            before, file = self.files[bisect_right(self.files, (line, "")) - 1]
            return f"{file}:{line - before}"

        return f"{self.name}.lua: " + re.sub(r"@?user_script:(\d+)", place, error)


@functools.cache
def script(name: str) -> Script:
    # When Redis is full, only admission stops: running, cancelling, archiving and deleting go on.
    source = ("#!lua" if name == "admit" else "#!lua flags=allow-oom") + _LOADER
    files, wanted = [(0, "the loader")], ["main", "base"]
    for module in wanted:
        file, text = _module(name, module)
        source += f"modules['{module}'] = function()\n"
        files.append((source.count("\n"), file))
        source += f"{text}\nend\n"
        wanted += [required for required in dict.fromkeys(_REQUIRE.findall(text)) if required not in wanted]
    source += "return require('base').run(function(arg) return require('main')(arg) end)"
    return Script(name, source, hashlib.sha1(source.encode()).hexdigest(), files)


def _module(script_name: str, module: str) -> tuple[str, str]:
    if module.startswith("python."):
        return module, f"return {_literal(_constants()[module.removeprefix('python.')])}"
    file = f"{script_name}.lua" if module == "main" else f"lib/{module}.lua"
    return file, LUA.joinpath(file).read_text(encoding="utf-8")


def _constants() -> dict[str, object]:
    return {
        "buckets": BUCKETS,
        "default_limits": msgspec.structs.asdict(Limits()),
        "lost_events": LOST_EVENTS,
        "nano": NANO,
        "reasons": {reason.value: reason.message for reason in Reason},
        "run_fields": {field.name: _lua_type(field.type) for field in msgspec.structs.fields(Run)},
        "superseded": SUPERSEDED,
        "token_counts": TOKEN_COUNTS,
        "transitions": {status: dict.fromkeys(to, True) for status, to in TRANSITIONS.items()},
    }


def _lua_type(annotation: object) -> str:
    kinds = get_args(annotation) or (annotation,)
    return "boolean" if bool in kinds else "number" if int in kinds else "string"


def _literal(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {_literal(item)}" for name, item in value.items()) + "}"
    if isinstance(value, tuple):
        return "{" + ", ".join(map(_literal, value)) + "}"
    return msgspec.json.encode(value).decode()
