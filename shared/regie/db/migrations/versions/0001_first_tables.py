"""The first tables."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
MOMENT = sa.DateTime(timezone=True)


def _create_batches() -> None:
    op.create_table(
        "regie_batches",
        sa.Column("id", TEXT, primary_key=True),
        *(sa.Column(name, TEXT, nullable=False) for name in ("tenant", "owner", "key_id", "agent", "request", "stage")),
        *(sa.Column(name, TEXT) for name in ("user_name", "once", "held_by")),
        *(sa.Column(name, sa.Boolean(), nullable=False) for name in ("economy", "estimated")),
        *(sa.Column(name, MOMENT, nullable=False) for name in ("created_at", "changed_at", "fed_at")),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("counts", "spent")),
        sa.Column("endings", sa.BigInteger(), nullable=False),
    )
    for indexed in (["tenant", "created_at"], ["owner", "created_at"], ["stage", "changed_at"], ["once"]):
        op.create_index(f"regie_batches_by_{'_'.join(indexed)}", "regie_batches", indexed)
    items = "regie_batch_items"
    op.create_table(
        items,
        *(sa.Column(name, TEXT, primary_key=True) for name in ("batch_id", "id")),
        *(sa.Column(name, TEXT, nullable=False) for name in ("digest", "status")),
        *(sa.Column(name, TEXT) for name in ("run_id", "epoch")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("place", "size", "needs")),
        *(sa.Column(name, sa.BigInteger()) for name in ("admit_by", "ending")),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("metadata", "content")),
    )
    op.create_index(f"{items}_by_batch_id_status_place", items, ["batch_id", "status", "place"])
    for indexed in (["run_id"], ["admit_by"], ["batch_id", "ending"]):
        has_one = sa.text(f"{indexed[-1]} IS NOT NULL")
        op.create_index(f"{items}_by_{indexed[-1]}", items, indexed, postgresql_where=has_one, sqlite_where=has_one)


def upgrade() -> None:
    op.create_table(
        "regie_api_keys",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("tenant", TEXT, nullable=False),
        sa.Column("role", TEXT, nullable=False),
        sa.Column("hash", TEXT, nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("revoked_at", MOMENT, nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    _create_batches()
    op.create_table(
        "regie_chapters",
        sa.Column("run_id", TEXT, nullable=False),
        sa.Column("thread", TEXT, nullable=True),
        sa.Column("tenant", TEXT, nullable=False),
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("created_us", sa.BigInteger(), nullable=False),
        sa.Column("rewind_us", sa.BigInteger(), nullable=True),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("entries", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("run_id"),
    )
    op.create_index("regie_chapters_by_thread_created_us", "regie_chapters", ["thread", "created_us"])
    op.create_table(
        "regie_files",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("tenant", TEXT, nullable=False),
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("origin", TEXT, nullable=False),
        sa.Column("run_id", TEXT, nullable=True),
        sa.Column("thread", TEXT, nullable=True),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("media_type", TEXT, nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("pages", sa.BigInteger(), nullable=True),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("check_at", MOMENT, nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("regie_files_by_check_at", "regie_files", ["check_at"])
    op.create_index("regie_files_by_owner", "regie_files", ["owner"])
    op.create_index("regie_files_by_run_id", "regie_files", ["run_id"])
    op.create_index("regie_files_by_thread", "regie_files", ["thread"])
    op.create_table(
        "regie_fleet",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("epoch", TEXT, nullable=True),
        sa.Column("heartbeats", sa.BigInteger(), nullable=False),
        sa.Column("outbox_position", sa.BigInteger(), nullable=False),
        sa.Column("policy_version", sa.BigInteger(), nullable=False),
        sa.Column("settings", sa.Text(), nullable=True),
        sa.Column("paused_agents", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "regie_memories",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("path", TEXT, nullable=False),
        sa.Column("id", TEXT, nullable=False),
        sa.Column("tenant", TEXT, nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("updated_at", MOMENT, nullable=False),
        sa.Column("content", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("owner", "agent", "path"),
    )
    op.create_table(
        "regie_runs",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("tenant", TEXT, nullable=False),
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("user_name", TEXT, nullable=True),
        sa.Column("key_id", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("thread_id", TEXT, nullable=True),
        sa.Column("parent_id", TEXT, nullable=True),
        sa.Column("root_id", TEXT, nullable=True),
        sa.Column("batch_id", TEXT, nullable=True),
        sa.Column("background", sa.Boolean(), nullable=False),
        sa.Column("store", sa.Boolean(), nullable=False),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("stop_reason", TEXT, nullable=True),
        sa.Column("error", TEXT, nullable=True),
        sa.Column("error_message", TEXT, nullable=True),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("started_at", MOMENT, nullable=True),
        sa.Column("ended_at", MOMENT, nullable=True),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_creation_input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_read_input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cost_nanousd", sa.BigInteger(), nullable=False),
        sa.Column("estimated", sa.Boolean(), nullable=False),
        sa.Column("retries", sa.Integer(), nullable=False),
        sa.Column("last_event", sa.BigInteger(), nullable=False),
        sa.Column("metadata", sa.Text(), nullable=False),
        sa.Column("pending", sa.Text(), nullable=False),
        sa.Column("decisions", sa.Text(), nullable=False),
        sa.Column("feedback", sa.Text(), nullable=True),
        sa.Column("score", sa.Double(), nullable=True),
        sa.Column("timeline", sa.Text(), nullable=False),
        sa.Column("output", sa.Text(), nullable=False),
        sa.Column("text", TEXT, nullable=False),
        sa.Column("brief", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("regie_runs_by_agent_created_at_id", "regie_runs", ["agent", "created_at", "id"])
    op.create_index("regie_runs_by_agent_status_created_at", "regie_runs", ["agent", "status", "created_at"])
    op.create_index("regie_runs_by_created_at_id", "regie_runs", ["created_at", "id"])
    op.create_index("regie_runs_by_owner_created_at_id", "regie_runs", ["owner", "created_at", "id"])
    op.create_index("regie_runs_by_status_created_at_id", "regie_runs", ["status", "created_at", "id"])
    op.create_index("regie_runs_by_tenant_agent_created_at", "regie_runs", ["tenant", "agent", "created_at"])
    op.create_index("regie_runs_by_tenant_created_at_id", "regie_runs", ["tenant", "created_at", "id"])
    op.create_index("regie_runs_by_tenant_status_created_at", "regie_runs", ["tenant", "status", "created_at"])
    op.create_index(
        "regie_runs_by_thread",
        "regie_runs",
        ["thread_id", "tenant", "created_at"],
        postgresql_where=sa.text("thread_id IS NOT NULL"),
        sqlite_where=sa.text("thread_id IS NOT NULL"),
    )
    op.create_index(
        "regie_runs_to_expire",
        "regie_runs",
        ["ended_at"],
        postgresql_where=sa.text("thread_id IS NULL AND batch_id IS NULL"),
        sqlite_where=sa.text("thread_id IS NULL AND batch_id IS NULL"),
    )
    scored = sa.text("score IS NOT NULL")
    op.create_index(
        "regie_runs_with_feedback", "regie_runs", ["tenant", "created_at"], postgresql_where=scored, sqlite_where=scored
    )
    for name, indexed in (("parent", ["parent_id", "created_at"]), ("root", ["root_id"]), ("batch", ["batch_id"])):
        has_one = sa.text(f"{name}_id IS NOT NULL")
        op.create_index(f"regie_runs_by_{name}", "regie_runs", indexed, postgresql_where=has_one, sqlite_where=has_one)
    op.create_table(
        "regie_schedules",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("tenant", TEXT, nullable=False),
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("user_name", TEXT, nullable=True),
        sa.Column("key_id", TEXT, nullable=False),
        sa.Column("thread", TEXT, nullable=True),
        sa.Column("cron", TEXT, nullable=False),
        sa.Column("timezone", TEXT, nullable=False),
        sa.Column("request", sa.Text(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("paused_reason", TEXT, nullable=True),
        sa.Column("tick_at", MOMENT, nullable=True),
        sa.Column("due_at", MOMENT, nullable=True),
        sa.Column("last_tick", sa.Text(), nullable=True),
        sa.Column("refused_ticks", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    for indexed in (["owner"], ["due_at"], ["tenant", "created_at", "id"]):
        op.create_index(f"regie_schedules_by_{'_'.join(indexed)}", "regie_schedules", indexed)
    op.create_table(
        "regie_storage",
        sa.Column("tenant", TEXT, nullable=False),
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "owner"),
    )
    op.create_table(
        "regie_tenants",
        sa.Column("name", TEXT, nullable=False),
        sa.Column("limits", sa.Text(), nullable=False),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("policy_version", sa.BigInteger(), nullable=False),
        sa.Column("served_at", MOMENT, nullable=False),
        sa.Column("webhook_url", TEXT, nullable=True),
        sa.Column("webhook_secret", TEXT, nullable=True),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_index("regie_tenants_by_policy_version", "regie_tenants", ["policy_version"])
    op.create_table(
        "regie_threads",
        sa.Column("thread", TEXT, nullable=False),
        sa.Column("tenant", TEXT, nullable=False),
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("user_name", TEXT, nullable=True),
        sa.Column("thread_id", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("title", TEXT, nullable=True),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("updated_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("thread"),
    )
    op.create_index("regie_threads_by_owner_updated_at_thread", "regie_threads", ["owner", "updated_at", "thread"])
    op.create_index("regie_threads_by_tenant_updated_at_thread", "regie_threads", ["tenant", "updated_at", "thread"])
    op.create_index("regie_threads_by_updated_at", "regie_threads", ["updated_at"])
    op.create_table(
        "regie_tokens",
        sa.Column("hash", TEXT, nullable=False),
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("expires_at", MOMENT, nullable=False),
        sa.Column("grants", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("hash"),
    )
    op.create_index("regie_tokens_by_expires_at", "regie_tokens", ["expires_at"])
    op.create_index("regie_tokens_by_owner", "regie_tokens", ["owner"])
    op.create_table(
        "regie_usage",
        sa.Column("tenant", TEXT, nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("key_id", TEXT, nullable=False),
        sa.Column("user_name", TEXT, nullable=True),
        sa.Column("runs", sa.BigInteger(), nullable=False),
        sa.Column("estimates", sa.BigInteger(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_creation_input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_read_input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cost_nanousd", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "day", "owner", "key_id"),
    )
    op.create_index("regie_usage_by_day", "regie_usage", ["day"])
    op.create_index("regie_usage_by_owner_day", "regie_usage", ["owner", "day"])
    op.create_table(
        "regie_file_contents",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["id"], ["regie_files.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "regie_notices",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("receiver", TEXT, nullable=False),
        sa.Column("tenant", TEXT, nullable=False),
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("run_id", TEXT, nullable=False),
        sa.Column("type", TEXT, nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("due_at", MOMENT, nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("error", TEXT, nullable=True),
        sa.Column("run_json", sa.Text(), nullable=False),
        sa.Column("claims_json", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    for indexed in (["owner"], ["run_id"], ["created_at"], ["kind", "receiver", "due_at"]):
        op.create_index(f"regie_notices_by_{'_'.join(indexed)}", "regie_notices", indexed)
    has_one = sa.text("webhook_url IS NOT NULL")
    op.create_index(
        "regie_tenants_with_webhook", "regie_tenants", ["name"], postgresql_where=has_one, sqlite_where=has_one
    )
    op.create_table(
        "regie_labels",
        sa.Column("run_id", TEXT, nullable=False),
        sa.Column("label", sa.BigInteger(), nullable=False),
        sa.Column("tenant", TEXT, nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("traits", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["regie_runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "label"),
    )
    op.create_index("regie_labels_by_label", "regie_labels", ["label", "created_at", "run_id", "tenant", "traits"])
    columns = "id, heartbeats, outbox_position, policy_version, paused_agents"
    first_row = sa.text(f"INSERT INTO regie_fleet ({columns}) VALUES (:id, 0, 0, 0, '[]')")
    op.execute(first_row.bindparams(id=secrets.token_hex(8)))
