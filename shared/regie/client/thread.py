"""A thread's events, across however many connections it takes."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing

import httpx2

from regie.client.transport import Outage, Transport, thread_path, with_query
from regie.wire.events import Event, decode

_IDS = re.compile(rb"^id: (.*)$", re.MULTILINE)


async def thread_events(transport: Transport, thread_id: str, after: str | None) -> AsyncIterator[Event]:
    path, outage, last_id = with_query(f"{thread_path(thread_id)}/events", after=after), Outage(transport), b""
    while True:
        headers, resuming = ({b"last-event-id": last_id}, outage) if last_id else (None, None)
        response = await transport.send("GET", path, None, headers, stream=True, resuming=resuming)
        cause: Exception = EOFError("the gateway ended the stream")
        try:
            async with aclosing(response):
                partial = b""
                async for chunk in response.aiter_bytes():
                    whole, end, partial = (partial + chunk).rpartition(b"\n\n")
                    last_id = [last_id, *_IDS.findall(whole)][-1]
                    if not whole.startswith(b": ok"):  # The opening alone is no sign that the stream works.
                        outage.end()
                    for frame in decode(whole + end):
                        yield frame.event
        except httpx2.RequestError as error:
            cause = error
        await outage.wait(cause)
