"""Starting a run. Every protocol does it through here."""

import structlog
from msgspec.structs import replace
from redis.exceptions import OutOfMemoryError

from regie.db import storage, threads
from regie.db.files import NewFile
from regie.errors import DatabaseAwayError
from regie.live import runs
from regie.live.fleet import AgentInfo
from regie.live.keys import new_run_id
from regie.live.records import NANO, Brief, Owner, RefusedError, Run
from regie.live.runs import Admission, Once
from regie.runtime import tracing
from regie.store import files
from regie.store import runs as stored_runs
from regie.store import threads as stored_threads
from regie.wire import jsontext
from regie.wire.digests import digest
from regie.wire.events import RunStarted
from regie.wire.frontend import Frontend
from regie.wire.history import Block, Question
from regie.wire.states import Status
from regie_gateway.gateway import Gateway
from regie_gateway.http.context import CallerContext, RequestContext
from regie_gateway.http.problems import Problem
from regie_gateway.http.requests import RunRequest
from regie_gateway.runs import attachments
from regie_gateway.runs.following import Joined, watch


async def start(
    context: RequestContext,
    wanted: RunRequest,
    *,
    label: str | None = None,
    key: str | None = None,
    frontend: Frontend | None = None,
) -> Joined:
    """Admit a run or, given a `Last-Event-ID` or a known `Idempotency-Key`, join the one that it names.

    `key` stands in for that header when the client sends none, and then the bodies are not compared.
    """
    if last := context.last_event:
        return await watch(context, last.run, last.number)
    context.require_backend_for(wanted.mode)
    joined, is_new = await _start_once(context, wanted, label, _once(context, wanted, key), frontend)
    return joined if is_new else await _rejoin(context, joined.run_id, wanted)


async def start_unattended(gateway: Gateway, owner: Owner, key_id: str, wanted: RunRequest, once: str) -> str:
    """Admit a background run with no HTTP request, as that API key would, and return its id.

    `once` is an idempotency key, apart from those that callers send. It raises what a request would be refused with.
    """
    context, name = CallerContext.unattended(gateway, owner, key_id), digest(owner.id, "unattended", once)
    joined, _ = await _start_once(context, wanted.model_copy(update={"mode": "background"}), None, Once(name, name))
    return joined.run_id


async def _start_once(
    context: CallerContext, wanted: RunRequest, label: str | None, once: Once | None, frontend: Frontend | None = None
) -> tuple[Joined, bool]:
    """The run that answers the request, and whether it is a new one."""
    try:
        async with context.share.turn(needed=attachments.are_inline(wanted)):
            run_id, joined = await _start(context, wanted, label, once, frontend)
    except (Problem, RefusedError, DatabaseAwayError, OutOfMemoryError):
        if once and (earlier := await runs.admitted_before(context.live, once)):
            return Joined(earlier, None), False
        raise
    return joined, joined.run_id == run_id


async def _start(
    context: CallerContext, wanted: RunRequest, label: str | None, once: Once | None, frontend: Frontend | None
) -> tuple[str, Joined]:
    """The id of the new run, and what `_admit` returns. Files are kept only if the message is."""
    if context.gateway.store_is_full:
        raise Problem("store_full")
    agent, blocks = await context.gateway.catalogue.choose(wanted.agent, context.caller), wanted.blocks
    run = new_run(context, wanted, agent, blocks)
    structlog.contextvars.bind_contextvars(run_id=run.id)
    admission = Admission(
        run=run,
        question_json="",
        first_event=RunStarted(run.id, wanted.thread_id, agent.name).encode(),
        if_busy=wanted.if_busy,
        backend=context.caller.is_backend,
        least_reservation=min(agent.least_reservation, round((wanted.max_cost_usd or 1e6) * NANO)),
        once=once,
    )
    is_heavy = context.share.reserved or attachments.are_inline(wanted)  # Then a refusal should come before the work.
    if is_heavy and (run_id := await runs.admit(context.live, replace(admission, is_trial=True))) != run.id:
        return run.id, Joined(run_id, None)
    question, new_files = await attachments.take_in(context, agent, run, blocks, label, frontend)
    admission.question_json = jsontext.dumps(question)
    may_steer = wanted.if_busy == "steer" and run.thread
    if may_steer:  # The message may never be a run, so its files are the thread's.
        new_files = [NewFile(file._replace(run_id=None), content) for file, content in new_files]
    await _prepare(context, wanted, admission, new_files)
    try:
        joined = await _admit(context, admission)
    except (RefusedError, OutOfMemoryError):
        await files.discard(context.store, new_files)
        raise
    if joined.run_id != run.id and not may_steer:
        await files.discard(context.store, new_files)
    return run.id, joined


async def _prepare(context: CallerContext, wanted: RunRequest, admission: Admission, new_files: list[NewFile]) -> None:
    """Check all that Redis cannot, give the admission what the database knows, and store the input's files."""
    run, owner = admission.run, context.caller.owner
    if run.thread or run.store:
        entrance = await threads.entrance(context.store.db, owner, run.thread)
        if entrance.agent not in (None, run.agent):
            raise Problem("thread_has_other_agent")
        size = len(admission.question_json.encode()) + sum(file.size for file, _ in new_files)
        storage.check(entrance.quota, owner, size)
        admission.after_us = entrance.updated_us
    if run.thread and wanted.rewind_to:
        if not (rewind_us := await stored_threads.created_us(context.store, run.thread, wanted.rewind_to)):
            raise Problem("rewind_target_not_found")
        admission.run = replace(run, rewind_us=rewind_us)
    if new_files:
        await files.add_input(context.store, owner, new_files)


def new_run(context: CallerContext, wanted: RunRequest, agent: AgentInfo, blocks: list[Block]) -> Run:
    caller, owner, settings = context.caller, context.caller.owner, context.gateway.settings
    if wanted.system and not agent.allow_system:
        raise Problem("invalid_request", f"The agent {agent.name!r} does not take a system text.")
    if wanted.system and agent.allow_system != "users" and not caller.is_backend:
        raise Problem("forbidden", f"The agent {agent.name!r} takes a system text only from an API key.")
    if wanted.claims is not None and not caller.is_backend:
        raise Problem("forbidden", "Only an API key may send claims.")
    claims = wanted.claims or caller.claims
    graces = (wanted.disconnect_grace, agent.disconnect_grace, settings.disconnect_grace)
    grace = min(next(one for one in graces if one is not None), settings.max_disconnect_grace)
    thread = wanted.thread_id and owner.name(wanted.thread_id)
    return Run(
        id=new_run_id(owner.id if owner.user else thread),
        tenant=owner.tenant,
        owner=owner.id,
        user=owner.user,
        key=caller.key,
        agent=agent.name,
        thread_id=wanted.thread_id,
        thread=thread,
        title=Question("", blocks).title if thread and not agent.screens_input else "",
        unscreened=agent.screens_input,
        tells_pause=agent.tells_pause,
        tells_end=agent.tells_end,
        store=wanted.store,
        background=wanted.mode == "background",
        grace=round(grace * 1000),
        brief_json=jsontext.dumps(
            Brief(claims, wanted.system, context.request_id, tracing.traceparent(), wanted.max_cost_usd)
        ),
        metadata_json=jsontext.dumps(wanted.metadata or {}),
        status=Status.QUEUED,
    )


async def _admit(context: CallerContext, admission: Admission) -> Joined:
    """The run that Redis admitted, with its viewer; or the earlier run with the same key, with none."""
    if admission.run.background:
        return Joined(await runs.admit(context.live, admission), None)
    with context.gateway.hub.adding(admission.run.id, 0) as viewer:
        admission.viewer, viewer.may_wait = viewer.id, True
        run_id = await runs.admit(context.live, admission)
    if run_id != viewer.run_id:
        context.gateway.hub.release(viewer)
    return Joined(run_id, viewer if run_id == viewer.run_id else None)


async def _rejoin(context: RequestContext, run_id: str, wanted: RunRequest) -> Joined:
    if not await stored_runs.get(context.store, run_id):
        raise Problem("run_erased")
    if wanted.mode == "background":
        return Joined(run_id, None)
    return await watch(context, run_id, None if wanted.mode == "wait" else 0)


def _once(context: RequestContext, wanted: RunRequest, stand_in: str | None) -> Once | None:
    owner, key = context.caller.owner, context.idempotency_key
    if key:
        return Once(owner.name(key), digest(wanted.model_dump()))
    return Once(owner.name(stand_in), digest(stand_in)) if stand_in else None
