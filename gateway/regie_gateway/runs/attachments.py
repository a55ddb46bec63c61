"""The images and documents of a run's input: inline ones become files, and references are checked."""

from regie.db import files
from regie.db.files import NewFile, Origin
from regie.live.records import Run
from regie.store.content import NewFiles
from regie.wire import media
from regie.wire.history import Block, Question
from regie_gateway.http.context import RequestContext
from regie_gateway.http.problems import Problem


async def take_in(
    context: RequestContext, run: Run, blocks: list[Block], label: str | None
) -> tuple[Question, list[NewFile]]:
    """A run's question as the history holds it, and the files that have to be stored for it."""
    await _check_references(context, blocks)
    gathered = NewFiles(run)
    question = gathered.refer(Question(run.id, blocks, label))
    for place, block in enumerate(question.content):
        if block.get("source", {}).get("type") == "base64":
            raise Problem("invalid_request", f"input.{place}.source.data: is not base64")
    return gathered.shrink(question), gathered.files


async def _check_references(context: RequestContext, blocks: list[Block]) -> None:
    wanted = {
        place: block["source"]["file_id"] for place, block in enumerate(blocks) if "file_id" in block.get("source", ())
    }
    if not wanted:
        return
    found, most = await files.get(context.store.db, set(wanted.values())), context.gateway.settings.max_body_bytes
    for place, file_id in wanted.items():
        file, kind = found.get(file_id), blocks[place]["type"]
        if not file or file.owner != context.caller.owner.id or file.origin is Origin.HIDDEN:
            raise Problem("file_not_found", f"input.{place}: this owner has no file {file_id!r}.")
        if (fitting := media.block_type(file.media_type)) != kind:
            advice = (
                f"Put it in a block of the type {fitting}." if fitting else "The model takes images, PDFs and text."
            )
            raise Problem("invalid_request", f"input.{place}: the file is {file.media_type}. {advice}")
    if sum(found[file_id].size for file_id in wanted.values()) > most:
        raise Problem("body_too_large", f"The files of one message may be {most} bytes at most, together.")
