"""A worker with so many streams that it reads them in step with its writes."""

import asyncio

import aiohttp

from regie.testing import Gate, Say

STREAMS = 400
WORDS = [f"{number} " for number in range(60)]


async def test_every_stream_arrives_whole(own_fleet):
    all_open = Gate()
    fleet = own_fleet(responder=lambda _: Say(["go ", all_open, *WORDS], pace=0.02), flush_seconds=0.2)
    api = fleet.up(1, 1, "regie.demo", "--max-runs", STREAMS).api()
    connector, headers = aiohttp.TCPConnector(limit=0), {"authorization": f"Bearer {api.key}"}
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        posts = [session.post(f"{api.url}/v1/runs", json={"input": "hi"}) for _ in range(STREAMS)]
        responses = await asyncio.gather(*posts)
        await asyncio.gather(*(response.content.readuntil(b"event: text") for response in responses))
        all_open.set()
        await asyncio.gather(*(response.read() for response in responses))
    for response in responses:
        stream = api.events(response.headers["location"].rpartition("/")[2])
        assert (stream.done["status"], stream.text) == ("completed", "go " + "".join(WORDS))
