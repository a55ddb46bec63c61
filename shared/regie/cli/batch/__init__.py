"""`regie batch`: many inputs through one agent."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from regie.cli.gateway import Url, connect
from regie.cli.terminal import printable
from regie.errors import SetupError

if TYPE_CHECKING:
    from regie.client import Client

T = TypeVar("T")
Key = Annotated[str | None, typer.Option(help="An API key. By default REGIE_API_KEY.")]
_INTERRUPTED = 130

app = typer.Typer(help="Run many inputs through an agent.", no_args_is_help=True)


@app.command()
def run(
    agent: str,
    path: Annotated[Path, typer.Argument(help="A JSON Lines file, a CSV, or a folder of documents.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="For the results. By default NAME.results.jsonl, beside PATH.")
    ] = None,
    column: Annotated[str | None, typer.Option(help="The column or field that has the input.")] = None,
    encoding: Annotated[str | None, typer.Option(help="That of the file, such as cp1250 or mac_roman.")] = None,
    prompt: Annotated[str | None, typer.Option(help="Text to send after each input.")] = None,
    economy: Annotated[bool, typer.Option("--economy", help="Half the price, and up to a day for each call.")] = False,
    retry: Annotated[bool, typer.Option("--retry", help="Run what failed, was cancelled or has changed.")] = False,
    url: Url = None,
    key: Key = None,
) -> None:
    """Run each item, and write its result as it ends. The same command again goes on where it stopped."""
    from regie.cli.batch.job import Job
    from regie.cli.batch.sources import Source

    try:
        job = Job(agent, Source(path, column, prompt, out, encoding), economy=economy)
        is_complete = _with_client(url, key, lambda client: job.run(client, retry=retry))
    except KeyboardInterrupt:
        print("\nA batch that has started goes on. The same command again picks it up.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None
    except OSError as error:
        raise SetupError(printable(f"{error.filename or path}: {error.strerror}.")) from None
    raise typer.Exit(0 if is_complete else 1)


@app.command()
def cancel(batch_id: str, url: Url = None, key: Key = None) -> None:
    """Cancel the items that have not ended."""
    _with_client(url, key, lambda client: client.cancel_batch(batch_id.strip()))


def _with_client(url: str | None, key: str | None, work: "Callable[[Client], Awaitable[T]]") -> T:
    from regie.client import ClientError

    async def connected() -> T:
        async with connect(url, key) as client:
            return await work(client)

    try:
        return asyncio.run(connected())
    except ClientError as error:
        raise SetupError(printable(error)) from None
