"""A caller's files: uploads, and the images and documents that its threads refer to."""

import mimetypes
import re
from typing import Annotated
from urllib.parse import quote

from fastapi import Query, Response

from regie.db import files
from regie.db.cursors import Cursor
from regie.db.files import File, NewFile, Origin, new_file_id
from regie.media import UnfitError, intake
from regie.store import files as stored_files
from regie.wire import media
from regie.wire.views import FileView, Page
from regie_gateway.http import guard
from regie_gateway.http.body import read_upload
from regie_gateway.http.context import CurrentContext, RequestContext
from regie_gateway.http.openapi import CONTENT, UPLOADS, answers
from regie_gateway.http.paging import Paging
from regie_gateway.http.problems import Problem
from regie_gateway.http.replies import reply
from regie_gateway.http.requests import MAX_NAME

router = guard.router("files")

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,127}/[\w.+-]{1,127}", re.ASCII)
_UNKNOWN = "application/octet-stream"


@router.post("/v1/files", responses=answers(FileView), openapi_extra=UPLOADS)
async def upload_file(context: CurrentContext) -> Response:
    """Store a file, for the owner's messages to refer to. It stays until it is deleted."""
    owner = context.caller.owner
    name, declared, content = await read_upload(context)
    async with context.share.turn():
        content, media_type, pages = await _read(name, declared or "", content)
        about = (name[:MAX_NAME], media_type, len(content))
        file = File(new_file_id(), owner.tenant, owner.id, Origin.UPLOAD, *about, pages=pages)
        await stored_files.add_input(context.store, owner, [NewFile(file, content)])
    return reply(file.view())


@router.get("/v1/files", responses=answers(Page[FileView]))
async def list_files(wanted: Annotated[Paging, Query()], context: CurrentContext) -> Response:
    """The owner's uploads, newest first."""
    owner, cursor = context.caller.owner, Cursor.parse(wanted.cursor)
    async with context.share.turn():
        found, following = await files.uploads(context.store.db, owner.id, wanted.limit, cursor)
    return reply(Page([file.view() for file in found], following and str(following)))


@router.get("/v1/files/{file_id}", responses=answers(FileView))
async def get_file(file_id: str, context: CurrentContext) -> Response:
    return reply((await _file(context, file_id)).view())


@router.get("/v1/files/{file_id}/content", responses=CONTENT, response_class=Response)
async def get_file_content(file_id: str, context: CurrentContext) -> Response:
    """The file's bytes, as a download that no browser runs."""
    file = await _file(context, file_id)
    await context.share.reserve(file.size)
    async with context.share.turn(needed=bool(context.share.reserved)):
        found = await files.read(context.store.db, file.id, file.owner)
    if not found:
        raise Problem("file_not_found")
    headers = {
        "content-disposition": f"attachment; filename*=UTF-8''{quote(file.name or file.id, safe='')}",
        "content-security-policy": "sandbox; default-src 'none'",
        "cache-control": "no-store",
    }
    return Response(found[1], headers=headers, media_type=file.media_type)


@router.delete("/v1/files/{file_id}", status_code=204)
async def delete_file(file_id: str, context: CurrentContext) -> Response:
    """Delete a file. Where a thread refers to it, the model is told that it is gone."""
    await stored_files.delete(context.store, [(await _file(context, file_id)).id])
    return Response(status_code=204)


async def _file(context: RequestContext, file_id: str) -> File:
    """A file within the caller's reach: its own or, for an API key with no user, any of its tenant's."""
    file, owner = (await files.get(context.store.db, [file_id])).get(file_id), context.caller.owner
    is_theirs = file and (file.tenant == owner.tenant if owner.user is None else file.owner == owner.id)
    if not file or not is_theirs or file.origin is Origin.HIDDEN:
        raise Problem("file_not_found")
    return file


async def _read(name: str, declared: str, content: bytes) -> intake.Media:
    """The file as the model takes it or, if it is of another kind, as it came."""
    suggested, compression = mimetypes.guess_type(name)
    given = (media.essence(declared), suggested if suggested and not compression else "")
    types = [one for one in given if _MEDIA_TYPE.fullmatch(one)] or [_UNKNOWN]
    claimed = next(filter(media.block_type, types), types[0])
    try:
        return await intake.read_file(content, f"{claimed};{declared.partition(';')[2]}")
    except intake.UnknownKindError:
        return intake.Media(content, claimed)
    except UnfitError as unfit:
        raise Problem("invalid_request", f"file: {unfit}.") from None
