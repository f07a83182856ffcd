"""Create the first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _job_id(primary_key: bool = True) -> sa.Column[str]:
    job = sa.ForeignKey("jobs.id", ondelete="CASCADE")
    return sa.Column("job_id", sa.String, job, primary_key=primary_key, nullable=False)


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("number", _Serial, primary_key=True),
        sa.Column("id", sa.String, nullable=False, unique=True),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("search_text", sa.Text, nullable=False),
        sa.Column("group", sa.String, index=True),
        sa.Column("idempotency_key", sa.String, unique=True),
        sa.Column("request_digest", sa.String),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("crashes", sa.Integer, nullable=False),
        sa.Column("queue", sa.String, nullable=False),
        sa.Column("published_at", sa.Double),
        sa.Column("publishes", sa.Integer, nullable=False),
        sa.Column("worker", sa.String),
        sa.Column("lease_until", sa.Double),
        sa.Column("progress", sa.Double, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("expected_end", sa.Double),
        sa.Column("summary", sa.JSON),
        sa.Column("provenance", sa.JSON),
        sa.Column("error", sa.Text),
        sa.Column("has_encoder", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double),
        sa.Column("finished_at", sa.Double),
    )
    op.create_index("ix_jobs_state_number", "jobs", ["state", "number"])
    op.create_table("tags", _job_id(), sa.Column("tag", sa.String, primary_key=True, index=True))
    op.create_table(
        "metrics",
        _job_id(),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("step", sa.BigInteger, primary_key=True),
        sa.Column("value", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "logs",
        sa.Column("number", _Serial, primary_key=True),
        _job_id(primary_key=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("level", sa.String, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_index("ix_logs_job_id_number", "logs", ["job_id", "number"])
    op.create_table(
        "checkpoints",
        _job_id(),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("key", sa.Text, nullable=False),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("queues", sa.JSON, nullable=False),
        sa.Column("machine", sa.JSON, nullable=False),
        sa.Column("job_id", sa.String),
        sa.Column("idle_since", sa.Double),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("heartbeat_at", sa.Double, nullable=False),
    )
    op.create_table(
        "inputs",
        sa.Column("type", sa.String, primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("path", sa.Text),
        sa.Column("key", sa.Text),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
    )
