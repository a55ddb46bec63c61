"""Starts a gateway or a worker. This is the only place where `regie` reaches into those two packages."""

import asyncio
import gc
import resource
import signal
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import uvloop

from regie.errors import SetupError
from regie.runtime import event_loop, logs, tracing
from regie.settings import Settings

if TYPE_CHECKING:
    from regie.agent import Agent

Service = Callable[[asyncio.Event], Awaitable[None]]
"""Serves until the event is set, and then drains."""


def gateway(settings: Settings, listener: socket.socket, *, drain_seconds: float) -> Service:
    from regie_gateway.server import serve

    return lambda stop: serve(settings, listener, stop, drain_seconds=drain_seconds)


def worker(
    settings: Settings,
    agents: "Sequence[Agent]",
    *,
    max_runs: int,
    drain_seconds: float,
    probe: socket.socket | None = None,
    scripted_model_url: str | None = None,
    real_clouds: Sequence[str] = (),
) -> Service:
    from regie_worker.server import serve

    return lambda stop: serve(
        settings,
        agents,
        stop,
        max_runs=max_runs,
        drain_seconds=drain_seconds,
        probe=probe,
        scripted_model_url=scripted_model_url,
        real_clouds=real_clouds,
    )


def check(settings: Settings, agents: "Sequence[Agent]", say: Callable[[str], None]) -> bool:
    from regie_worker.check import check

    logs.configure(settings)
    return asyncio.run(check(settings, agents, say))


def load_agents(source: str) -> "list[Agent]":
    from regie_worker.loading import load_agents

    return load_agents(source)


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=4096
        )
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise SetupError(f"Cannot listen on {host}, port {port}: {cause}. Choose another port.") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Ends connections whose peer has vanished, or has stopped reading.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 60_000)
    return listener


def run(name: str, settings: Settings, service: Service) -> None:
    """Give the process over to a service. The first SIGTERM or SIGINT drains it, and a second ends it."""
    logs.configure(settings)
    tracing.configure(name)
    with suppress(ValueError):  # macOS reports a hard limit that it does not grant.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # A full collection stalls every stream, so it skips what the imports made, and comes seldom.
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)

    async def until_signalled() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        signals = (signal.SIGTERM, signal.SIGINT)

        def drain() -> None:
            stop.set()
            for number in signals:
                signal.signal(number, signal.SIG_DFL)

        for number in signals:
            loop.add_signal_handler(number, drain)
        await service(stop)

    event_loop.run(until_signalled(), uvloop.new_event_loop)
