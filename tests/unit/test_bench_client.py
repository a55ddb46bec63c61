"""The benchmark's client must notice a server that does not deliver."""

import asyncio
from array import array

import pytest

from bench.rig.client import WHOLE, Request, Stream
from bench.rig.cue import microseconds, stamp
from bench.rig.model import chunk

ONE, TWO, LAST = stamp(1, last=False), stamp(2, last=False), stamp(3, last=True)
END = b""


async def received(*parts, status=200, delays=None):
    async def respond(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 %d X\r\ntransfer-encoding: chunked\r\n\r\n" % status + b"".join(map(chunk, parts)))
        writer.close()

    async with await asyncio.start_server(respond, "127.0.0.1") as server:
        request = Request.to(server.sockets[0].getsockname()[1], "/")
        return await (await Stream(delays).send(request)).end()


@pytest.mark.parametrize(
    ("parts", "outcome"),
    [
        ((ONE, TWO, LAST, END), WHOLE),
        ((ONE + TWO[:6], TWO[6:] + LAST, END), WHOLE),
        ((ONE, LAST, END), "out of order"),
        ((ONE, TWO, TWO, LAST, END), "out of order"),
        ((ONE, TWO, END), "cut short"),
        ((ONE, TWO, LAST), "cut short"),
        ((ONE, TWO, LAST, b"event: error\n", END), "failed"),
    ],
    ids=["plain", "split", "gap", "repeat", "no last delta", "no end", "error"],
)
async def test_a_stream_is_whole_only_with_every_delta_once_and_a_clean_end(parts, outcome):
    assert (await received(*parts)).outcome == outcome


async def test_a_refusal_is_named_by_its_status():
    assert (await received(END, status=503)).outcome == "HTTP 503"


async def test_merged_deltas_each_have_their_own_delay():
    delays, sent = array("q"), microseconds()
    await received(b" 1@%d, 2@%d." % (sent - 30_000, sent), END, delays=delays)
    assert len(delays) == 2 and delays[0] - delays[1] == 30_000
