"""Copies of the keys and tokens in use, by which any gateway knows its callers while the database is away."""

from collections.abc import Sequence

from regie.live import Live

_KEPT_SECONDS = 3600


async def remember(live: Live, name: str, credential_json: bytes) -> None:
    await live.command("SET", live.keys.credential(name), credential_json, "EX", _KEPT_SECONDS)


async def recall(live: Live, name: str) -> bytes | None:
    stored: bytes | None = await live.command("GET", live.keys.credential(name))
    return stored


async def forget(live: Live, names: Sequence[str]) -> None:
    await live.pipeline(("DEL", live.keys.credential(name)) for name in names)
