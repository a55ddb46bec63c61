"""Assembles and calls the Lua scripts.

A file in `lua/` is the body of a function that takes `arg` and returns a table; both travel as MessagePack.
Before it stand the constants that Python owns (keys, states, reasons, settings) and the modules of `lua/lib/`.
"""

import functools
import hashlib
from collections.abc import Mapping
from importlib import resources
from typing import Any, TypeVar

import msgspec
from redis.asyncio import Redis
from redis.exceptions import NoScriptError, ResponseError
from typing_extensions import TypeForm

from regie.errors import SetupError
from regie.settings import Settings
from regie.store.keys import Keys, Pattern, Scope
from regie.store.records import BUCKETS, NANO, USAGE_DAYS, Limits
from regie.wire.reasons import Reason
from regie.wire.states import TRANSITIONS

T = TypeVar("T")
Command = tuple[object, ...]

FORMAT = 1
"""The version of what is stored. Raise it, with a migration, when older data can no longer be read as it is."""

_LUA = resources.files("regie.store") / "lua"
_LIBRARY = "base record log meter limits ledger queue turn threads moves viewers serve"
"""Each module may use those before it."""
_DURATIONS = (
    *("lease_seconds", "queue_timeout", "background_queue_timeout", "run_timeout", "confirm_timeout"),
    *("log_retention", "run_retention", "thread_retention"),
)
_encode = msgspec.msgpack.Encoder().encode


class NewerFormatError(SetupError):
    def __init__(self, found: str) -> None:
        super().__init__(
            f"Redis holds Régie data in format {found}, and this release knows only format {FORMAT}. Upgrade Régie."
        )


class Scripts:
    def __init__(self, settings: Settings, keys: Keys) -> None:
        config = {name: round(value * 1000) for name in _DURATIONS if (value := getattr(settings, name))}
        config |= {"fleet_budget": round(settings.daily_budget_usd * NANO), "usage_days": USAGE_DAYS}
        constants = {
            "FORMAT": FORMAT,
            "NANO": NANO,
            "BUCKETS": BUCKETS,
            "CONFIG": config,
            "DEFAULT_LIMITS": msgspec.structs.asdict(Limits()),
            "TRANSITIONS": {status: dict.fromkeys(to, 1) for status, to in TRANSITIONS.items()},
            "REASONS": {reason.value: reason.message for reason in Reason},
            "KEY": _stems(vars(keys)),
            "SCOPE": _stems(vars(Scope)),
        }
        self._prelude = "".join(f"local {name} = {_literal(value)}\n" for name, value in constants.items())
        self._prelude += "".join(_source("lib", module) for module in _LIBRARY.split())
        self._assembled: dict[str, tuple[str, str]] = {}

    async def call(self, redis: Redis, name: str, arg: object, reply: TypeForm[T], after: Command | None) -> T:
        sha, source = self._assembled.get(name) or self._assemble(name)
        packed = _encode(arg)
        try:
            try:
                answer = await _send(redis, ("EVALSHA", sha, 0, packed), after)
            except NoScriptError:
                answer = await redis.execute_command("EVAL", source, 0, packed)
        except ResponseError as error:
            if str(error).startswith("FORMAT "):
                raise NewerFormatError(str(error).split()[1]) from None
            raise
        decoded: T = _decoder(reply).decode(answer)  # type: ignore[arg-type]
        return decoded

    def _assemble(self, name: str) -> tuple[str, str]:
        # When Redis is full, only admission stops: running, cancelling and deleting go on.
        flags = "" if name == "admit" else " flags=allow-oom"
        source = f"#!lua{flags}\n{self._prelude}return serve(function(arg)\n{_source(name)}\nend)"
        self._assembled[name] = hashlib.sha1(source.encode()).hexdigest(), source
        return self._assembled[name]


async def _send(redis: Redis, command: Command, after: Command | None) -> Any:
    if after is None:
        return await redis.execute_command(*command)
    pipeline = redis.pipeline(transaction=False)
    pipeline.execute_command(*after)
    pipeline.execute_command(*command)
    *_, answer = await pipeline.execute(raise_on_error=False)
    if isinstance(answer, Exception):
        raise answer
    return answer


@functools.cache
def _decoder(reply: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(reply, strict=False)


def _source(*path: str) -> str:
    return _LUA.joinpath("/".join(path) + ".lua").read_text(encoding="utf-8")


def _stems(patterns: Mapping[str, object]) -> dict[str, str]:
    return {name: pattern.stem for name, pattern in patterns.items() if isinstance(pattern, Pattern)}


def _literal(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {_literal(item)}" for name, item in value.items()) + "}"
    if isinstance(value, tuple):
        return "{" + ", ".join(map(_literal, value)) + "}"
    return msgspec.json.encode(value).decode()
