"""Calls the Lua scripts. A script's argument and its reply travel as MessagePack."""

import functools
from typing import Any, TypeVar

import msgspec
from redis.asyncio import Redis
from redis.exceptions import NoScriptError, OutOfMemoryError, ResponseError
from typing_extensions import TypeForm

from regie.live import bundle
from regie.live.keys import Keys

T = TypeVar("T")
Command = tuple[object, ...]

_PASSING = ("WIPED", "BUSY", "MISCONF", "NOREPLICAS", "MASTERDOWN", "TRYAGAIN", "CLUSTERDOWN", "NOPERM", "UNBLOCKED")
"""How the errors begin that tell of Redis's state, and not of a fault in a script."""
_encode = msgspec.msgpack.Encoder().encode


class ScriptError(Exception):
    """A fault in a Lua script. It is no outage, so trying again will not help. The message names the file."""


async def call(redis: Redis, keys: Keys, name: str, arg: object, reply: TypeForm[T], after: Command | None) -> T:
    script, arguments = bundle.script(name), (len(keys.declared), *keys.declared, _encode(arg))
    try:
        try:
            answer = await _send(redis, ("EVALSHA", script.sha, *arguments), after)
        except NoScriptError:
            answer = await redis.execute_command("EVAL", script.source, *arguments)
    except ResponseError as error:
        if type(error) is not ResponseError or isinstance(error, OutOfMemoryError) or str(error).startswith(_PASSING):
            raise
        raise ScriptError(script.explain(str(error))) from None
    decoded: T = _decoder(reply).decode(answer)  # type: ignore[arg-type]
    return decoded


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
