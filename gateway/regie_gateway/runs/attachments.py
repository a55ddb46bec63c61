"""The images and documents of a run's input: inline ones are read and become files, and references are checked."""

import msgspec

from regie.db import files
from regie.db.files import File, NewFile, Origin
from regie.live.fleet import AgentInfo
from regie.live.records import Run
from regie.media import UnfitError, pdfs
from regie.store.content import NewFiles
from regie.wire import media
from regie.wire.frontend import Frontend
from regie.wire.history import Block, Question
from regie_gateway.http.context import CallerContext
from regie_gateway.http.problems import Problem
from regie_gateway.http.requests import RunRequest


def are_inline(wanted: RunRequest) -> bool:
    """Whether the input has files that have to be decoded."""
    sources = () if isinstance(wanted.input, str) else (getattr(block, "source", None) for block in wanted.input)
    return any(source and source.type == "base64" for source in sources)


INLINE_BYTES = 32 * 1024
"""A longer message waits in the database, so that a full queue takes little of Redis."""
_UNSCREENED_BYTES = 1024 * 1024
"""A message has to stay in Redis until it has passed `on_input`."""


async def take_in(
    context: CallerContext,
    agent: AgentInfo,
    run: Run,
    blocks: list[Block],
    label: str | None,
    frontend: Frontend | None = None,
) -> tuple[Question, list[NewFile]]:
    """A run's question as the history holds it, and the files that have to be stored for it."""
    content, gathered = await read(context, agent, run, blocks)
    question = Question(run.id, content, label, frontend=frontend)
    return question if run.unscreened else gathered.shrink(question, INLINE_BYTES), gathered.files


async def read(context: CallerContext, agent: AgentInfo, run: Run, blocks: list[Block]) -> tuple[list[Block], NewFiles]:
    """The blocks as the model takes them, and their inline files. It refuses what the agent cannot be sent."""
    referenced, gathered, content = await referenced_files(context, blocks), NewFiles(run), []
    for place, block in enumerate(blocks):
        if agent.output_schema is not None and block.get("citations", {}).get("enabled"):
            raise Problem("invalid_request", f"input.{place}: an agent with structured output cannot give citations.")
        try:
            content.append(await gathered.admit(block, Origin.INPUT))
        except UnfitError as unfit:
            raise Problem("invalid_request", f"input.{place}: {unfit}.") from None
        _check_sums([*referenced, *(file for file, _ in gathered.files)])
    if agent.screens_input and len(msgspec.json.encode(content)) > _UNSCREENED_BYTES:
        raise Problem("body_too_large", f"This agent takes {_UNSCREENED_BYTES:,} bytes of text. Upload more as a file.")
    return content, gathered


async def referenced_files(context: CallerContext, blocks: list[Block]) -> list[File]:
    """The file of each block that refers to one."""
    wanted = {
        place: block["source"]["file_id"] for place, block in enumerate(blocks) if "file_id" in block.get("source", ())
    }
    if not wanted:
        return []
    found = await files.get(context.store.db, set(wanted.values()))
    for place, file_id in wanted.items():
        file, kind = found.get(file_id), blocks[place]["type"]
        if not file or file.owner != context.caller.owner.id or file.origin is Origin.HIDDEN:
            raise Problem("file_not_found", f"input.{place}: this owner has no file {file_id!r}.")
        if (fitting := media.block_type(file.media_type)) != kind:
            advice = (
                f"Put it in a block of the type {fitting}." if fitting else "The model takes images, PDFs and text."
            )
            raise Problem("invalid_request", f"input.{place}: the file is {file.media_type}. {advice}")
    return [found[file_id] for file_id in wanted.values()]


def _check_sums(attached: list[File]) -> None:
    """The API's limits are on a whole request, so a message's files share what one PDF may have."""
    if sum(file.size for file in attached) > pdfs.MAX_BYTES:
        raise Problem("body_too_large", f"The files of one message may be {pdfs.MAX_BYTES:,} bytes at most, together.")
    if sum(file.pages or 0 for file in attached) > pdfs.MAX_PAGES:
        raise Problem("invalid_request", f"The PDFs of one message may have {pdfs.MAX_PAGES} pages at most, together.")
