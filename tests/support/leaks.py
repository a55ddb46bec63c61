from sqlalchemy import select

from regie.db.tables import metadata

_READS = {
    b"string": ["GET"],
    b"hash": ["HGETALL"],
    b"set": ["SMEMBERS"],
    b"list": ["LRANGE", 0, -1],
    b"zset": ["ZRANGE", 0, -1],
    b"stream": ["XRANGE", "-", "+"],
}


def everything_in(redis):
    """Every key and value, as one string of bytes to search."""
    names, types, values = redis.keys(), redis.pipeline(transaction=False), redis.pipeline(transaction=False)
    for name in names:
        types.type(name)
    for name, kind in zip(names, types.execute(), strict=True):
        command, *arguments = _READS.get(kind, ["EXISTS"])
        values.execute_command(command, name, *arguments)
    return repr([names, values.execute()]).encode()


def everything_stored(fleet):
    """All of Redis and, once the outbox is archived, all of the database, as one string of bytes to search."""

    async def rows(store):
        await store.archiver.catch_up()
        return [[tuple(row) for row in await store.db.read(select(table))] for table in metadata.tables.values()]

    return repr(fleet.in_store(rows)).encode() + everything_in(fleet.redis)
