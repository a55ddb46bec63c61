"""The tables. docs/database.md says which of them users may query. A change here needs a file in `migrations/`.

An `owner` is a digest of a tenant and a user, and a `thread` one of an owner and a thread id. JSON is stored as text,
exactly as it was written: Postgres's own JSON types refuse a NUL.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Date,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

from regie.db.columns import AnyText, Moment
from regie.live.records import TOKEN_COUNTS

metadata = MetaData(naming_convention={"ix": "%(table_name)s_by_%(column_0_N_name)s"})


def _column(name: str, kind: Any, *details: Any, nullable: bool = False, **options: Any) -> Column[Any]:
    return Column(name, kind, *details, nullable=nullable, **options)


def _amounts() -> list[Column[Any]]:
    return [_column(name, BigInteger) for name in (*TOKEN_COUNTS, "cost_nanousd")]


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, postgresql_where=text(where), sqlite_where=text(where))


fleet = Table(
    "regie_fleet",  # One row. Whoever archives, erases or changes the policy locks it first.
    metadata,
    _column("id", AnyText, primary_key=True),
    _column("epoch", AnyText, nullable=True),  # New each time that an empty Redis is set up from this database.
    _column("heartbeats", BigInteger),
    _column("outbox_position", BigInteger),  # The bills up to here are in `usage`.
    _column("policy_version", BigInteger),
    _column("settings", Text, nullable=True),
    _column("paused_agents", Text),
)

tenants = Table(
    "regie_tenants",
    metadata,
    _column("name", AnyText, primary_key=True),
    _column("limits", Text, default="{}"),  # Those that differ from the defaults.
    _column("paused", Boolean, default=False),
    _column("policy_version", BigInteger, default=0, index=True),
    _column("served_at", Moment, default=0),
    _column("webhook_url", AnyText, nullable=True),
    _column("webhook_secret", AnyText, nullable=True),
    _partial("regie_tenants_with_webhook", "name", where="webhook_url IS NOT NULL"),
)

api_keys = Table(
    "regie_api_keys",
    metadata,
    _column("id", AnyText, primary_key=True),
    _column("tenant", AnyText),
    _column("role", AnyText),
    _column("hash", AnyText),
    _column("created_at", Moment),
    _column("revoked_at", Moment, nullable=True),
)

tokens = Table(
    "regie_tokens",
    metadata,
    _column("hash", AnyText, primary_key=True),
    _column("owner", AnyText, index=True),
    _column("expires_at", Moment, index=True),
    _column("grants", Text),
)

threads = Table(
    "regie_threads",
    metadata,
    _column("thread", AnyText, primary_key=True),
    _column("tenant", AnyText),
    _column("owner", AnyText),
    _column("user_name", AnyText, nullable=True),
    _column("thread_id", AnyText),
    _column("agent", AnyText),
    _column("title", AnyText, nullable=True),
    _column("created_at", Moment),
    _column("updated_at", Moment, index=True),
    Index(None, "owner", "updated_at", "thread"),
    Index(None, "tenant", "updated_at", "thread"),
)

runs = Table(
    "regie_runs",
    metadata,
    _column("id", AnyText, primary_key=True),
    _column("tenant", AnyText),
    _column("owner", AnyText),
    _column("user_name", AnyText, nullable=True),
    _column("key_id", AnyText),
    _column("agent", AnyText),
    _column("thread_id", AnyText, nullable=True),
    _column("parent_id", AnyText, nullable=True),
    _column("root_id", AnyText, nullable=True),
    _column("batch_id", AnyText, nullable=True),
    _column("background", Boolean),
    _column("store", Boolean),
    _column("status", AnyText),
    _column("stop_reason", AnyText, nullable=True),
    _column("error", AnyText, nullable=True),
    _column("error_message", AnyText, nullable=True),
    _column("created_at", Moment),
    _column("started_at", Moment, nullable=True),
    _column("ended_at", Moment, nullable=True),
    *_amounts(),
    _column("estimated", Boolean),
    _column("retries", Integer),
    _column("last_event", BigInteger),
    _column("metadata", Text),
    _column("pending", Text),
    _column("decisions", Text),
    _column("feedback", Text, nullable=True),
    _column("score", Double, nullable=True),
    _column("timeline", Text),
    _column("output", Text),
    _column("text", AnyText),
    _column("brief", Text, nullable=True),  # Its claims, until it ends, if `on_end` may have to be told of its loss.
    # A listing walks one of these backwards, from its cursor.
    Index(None, "created_at", "id"),
    Index(None, "owner", "created_at", "id"),
    Index(None, "agent", "created_at", "id"),
    Index(None, "status", "created_at", "id"),
    Index(None, "tenant", "created_at", "id"),
    Index(None, "tenant", "agent", "created_at"),
    Index(None, "tenant", "status", "created_at"),
    Index(None, "agent", "status", "created_at"),
    _partial("regie_runs_by_thread", "thread_id", "tenant", "created_at", where="thread_id IS NOT NULL"),
    _partial("regie_runs_to_expire", "ended_at", where="thread_id IS NULL AND batch_id IS NULL"),
    _partial("regie_runs_by_batch", "batch_id", where="batch_id IS NOT NULL"),
    _partial("regie_runs_by_parent", "parent_id", "created_at", where="parent_id IS NOT NULL"),
    _partial("regie_runs_with_feedback", "tenant", "created_at", where="score IS NOT NULL"),
    _partial("regie_runs_by_root", "root_id", where="root_id IS NOT NULL"),
)

notices = Table(
    "regie_notices",  # Pauses and ends that a webhook or a hook has yet to take.
    metadata,
    _column("id", AnyText, primary_key=True),
    _column("kind", AnyText),
    _column("receiver", AnyText),
    _column("tenant", AnyText),
    _column("owner", AnyText, index=True),
    _column("run_id", AnyText, index=True),
    _column("type", AnyText),
    _column("created_at", Moment, index=True),
    _column("due_at", Moment, nullable=True),
    _column("attempts", Integer),
    _column("error", AnyText, nullable=True),
    _column("run_json", Text),
    _column("claims_json", Text),
    Index(None, "kind", "receiver", "due_at"),
)

labels = Table(
    "regie_labels",  # Finds runs by their metadata.
    metadata,
    _column("run_id", AnyText, ForeignKey(runs.c.id, ondelete="CASCADE"), primary_key=True),
    _column("label", BigInteger, primary_key=True),  # A hash of one key with its value.
    _column("tenant", AnyText),
    _column("created_at", Moment),
    _column("traits", BigInteger),  # A summary of what else a listing may ask of its run.
    Index("regie_labels_by_label", "label", "created_at", "run_id", "tenant", "traits"),  # A walk reads nothing else.
)

chapters = Table(
    "regie_chapters",  # Each run's part of its thread's history; with no thread, that of a run with `store`.
    metadata,
    _column("run_id", AnyText, primary_key=True),
    _column("thread", AnyText, nullable=True),
    _column("tenant", AnyText),
    _column("owner", AnyText),
    _column("created_us", BigInteger),
    _column("rewind_us", BigInteger, nullable=True),
    _column("size", BigInteger),  # 0 once it is rewound.
    _column("entries", Text),
    Index(None, "thread", "created_us"),
)

files = Table(
    "regie_files",
    metadata,
    _column("id", AnyText, primary_key=True),
    _column("tenant", AnyText),
    _column("owner", AnyText, index=True),
    _column("origin", AnyText),
    _column("run_id", AnyText, nullable=True, index=True),
    _column("thread", AnyText, nullable=True, index=True),  # Or the batch that it goes with.
    _column("name", AnyText),
    _column("media_type", AnyText),
    _column("size", BigInteger),
    _column("pages", BigInteger, nullable=True),  # A PDF's, unless it was migrated.
    _column("created_at", Moment),
    _column("check_at", Moment, nullable=True, index=True),  # When to see whether its run was ever admitted.
)

file_contents = Table(
    "regie_file_contents",
    metadata,
    _column("id", AnyText, ForeignKey(files.c.id, ondelete="CASCADE"), primary_key=True),
    _column("content", LargeBinary),
)

batches = Table(
    "regie_batches",
    metadata,
    _column("id", AnyText, primary_key=True),
    *(_column(name, AnyText) for name in ("tenant", "owner", "key_id", "agent", "request", "stage")),
    *(_column(name, AnyText, nullable=True) for name in ("user_name", "once", "held_by")),
    *(_column(name, Boolean) for name in ("economy", "estimated")),
    *(_column(name, Moment) for name in ("created_at", "changed_at", "fed_at")),
    *(_column(name, Text) for name in ("counts", "spent")),
    _column("endings", BigInteger),
    Index(None, "tenant", "created_at"),
    Index(None, "owner", "created_at"),
    Index(None, "stage", "changed_at"),
    Index(None, "once"),
)

items = Table(
    "regie_batch_items",
    metadata,
    *(_column(name, AnyText, primary_key=True) for name in ("batch_id", "id")),
    *(_column(name, AnyText) for name in ("digest", "status")),
    *(_column(name, AnyText, nullable=True) for name in ("run_id", "epoch")),
    *(_column(name, BigInteger) for name in ("place", "size", "needs")),
    *(_column(name, BigInteger, nullable=True) for name in ("admit_by", "ending")),
    *(_column(name, Text) for name in ("metadata", "content")),
    Index(None, "batch_id", "status", "place"),
    _partial("regie_batch_items_by_run_id", "run_id", where="run_id IS NOT NULL"),
    _partial("regie_batch_items_by_admit_by", "admit_by", where="admit_by IS NOT NULL"),
    _partial("regie_batch_items_by_ending", "batch_id", "ending", where="ending IS NOT NULL"),
)

memories = Table(
    "regie_memories",
    metadata,
    _column("owner", AnyText, primary_key=True),
    _column("agent", AnyText, primary_key=True),  # In lower case.
    _column("path", AnyText, primary_key=True),
    _column("id", AnyText),  # For a listing's cursor.
    _column("tenant", AnyText),
    _column("size", BigInteger),
    _column("created_at", Moment),
    _column("updated_at", Moment),
    _column("content", AnyText),
)

schedules = Table(
    "regie_schedules",
    metadata,
    _column("id", AnyText, primary_key=True),
    _column("tenant", AnyText),
    _column("owner", AnyText, index=True),
    _column("user_name", AnyText, nullable=True),
    _column("key_id", AnyText),
    _column("thread", AnyText, nullable=True),
    _column("cron", AnyText),
    _column("timezone", AnyText),
    _column("request", Text),
    _column("created_at", Moment),
    _column("paused_reason", AnyText, nullable=True),
    _column("tick_at", Moment, nullable=True),
    _column("due_at", Moment, nullable=True, index=True),
    _column("last_tick", Text, nullable=True),
    _column("refused_ticks", BigInteger),
    Index(None, "tenant", "created_at", "id"),
)

storage = Table(
    "regie_storage",  # The sizes of files, chapters and memories, summed.
    metadata,
    _column("tenant", AnyText, primary_key=True),
    _column("owner", AnyText, primary_key=True),  # Empty for the whole tenant.
    _column("bytes", BigInteger),
)

usage = Table(
    "regie_usage",
    metadata,
    _column("tenant", AnyText, primary_key=True),
    _column("day", Date, primary_key=True, index=True),
    _column("owner", AnyText, primary_key=True),
    _column("key_id", AnyText, primary_key=True),
    _column("user_name", AnyText, nullable=True),
    _column("runs", BigInteger),
    _column("estimates", BigInteger),
    *_amounts(),
    Index(None, "owner", "day"),
)
