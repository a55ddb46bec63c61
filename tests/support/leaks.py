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
