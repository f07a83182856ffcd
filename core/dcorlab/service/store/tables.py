"""The SQL schema. A change here needs a migration; a test compares the two.

Times are seconds since 1970 on the database's clock, the one clock that all machines share.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    false,
    text,
)

metadata = MetaData()

# SQLite numbers rows by itself only for the type INTEGER.
_Serial = BigInteger().with_variant(Integer, "sqlite")


def _job_id(primary_key: bool = True) -> Column[str]:
    return Column(
        "job_id", String, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=primary_key, nullable=False
    )


def _is_purging() -> Column[bool]:
    """Set before the first of its files is removed. From then on it cannot be restored."""
    return Column("is_purging", Boolean, nullable=False, server_default=false())


jobs = Table(
    "jobs",
    metadata,
    Column("number", _Serial, primary_key=True),  # the order of submission
    Column("id", String, nullable=False, unique=True),
    Column("kind", String, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("search_text", Text, nullable=False),
    Column("group", String, index=True),
    Column("variant", JSON(none_as_null=True)),  # what sets it apart in its sweep
    Column("group_size", Integer),  # at submission
    Column("parent", String),  # the job that this one is a part of
    Column("idempotency_key", String, unique=True),
    Column("request_digest", String),
    Column("state", String, nullable=False),
    Column("attempt", Integer, nullable=False, default=0),
    Column("crashes", Integer, nullable=False, default=0),
    Column("queue", String, nullable=False),
    Column("published_at", Double),  # null while the job's message is still to be sent
    Column("worker", String),
    Column("lease_until", Double),
    Column("progress", Double, nullable=False, default=0.0),
    Column("message", Text, nullable=False, default=""),
    Column("expected_end", Double),
    Column("summary", JSON(none_as_null=True)),
    Column("provenance", JSON(none_as_null=True)),
    Column("error", Text),
    Column("has_encoder", Boolean, nullable=False, default=False),
    Column("created_at", Double, nullable=False),
    Column("queued_at", Double),  # for the latest time
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("deleted_at", Double),
    _is_purging(),
    Column("seconds", Double),  # spent running, in all attempts
    Column("earlier_seconds", Double),  # of those, in the attempts before the latest
    Index("ix_jobs_state_number", "state", "number"),
    Index("ix_jobs_state_published_at", "state", "published_at"),
    Index("ix_jobs_state_queue", "state", "queue", "number"),
    # Partial, or SQLite would find the users' own jobs through it and then sort them all.
    Index("ix_jobs_parent_state", "parent", "state", sqlite_where=text("parent IS NOT NULL")),
    Index("ix_jobs_listed", "deleted_at", "parent", "number"),
)

# The names in `jobs.spec` that may be inputs' or other jobs', and what they stood for at submission.
uses = Table(
    "uses",
    metadata,
    _job_id(),
    Column("role", String, primary_key=True),  # "dataset" or "model"
    Column("name", String, primary_key=True),
    Column("input_id", String, index=True),  # or a job's id; null for a name that was neither's
    Column("options", JSON(none_as_null=True)),  # null where a migration could not be sure of the input
)

# An index of the tags in `jobs.spec`.
tags = Table("tags", metadata, _job_id(), Column("tag", String, primary_key=True, index=True))

metrics = Table(
    "metrics",
    metadata,
    _job_id(),
    Column("name", String, primary_key=True),
    Column("step", BigInteger, primary_key=True),
    Column("value", Double),  # null where the value was not finite
    sqlite_with_rowid=False,
)

logs = Table(
    "logs",
    metadata,
    Column("number", _Serial, primary_key=True),
    _job_id(primary_key=False),
    Column("time", Double, nullable=False),
    Column("level", String, nullable=False),
    Column("text", Text, nullable=False),
    Index("ix_logs_job_id_number", "job_id", "number"),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    _job_id(),
    Column("name", String, primary_key=True),
    Column("key", Text, nullable=False),  # in `Files`
)

workers = Table(
    "workers",
    metadata,
    Column("id", String, primary_key=True),
    Column("queues", JSON, nullable=False),
    Column("machine", JSON, nullable=False),  # a `schemas.Machine`
    Column("job_id", String),
    Column("idle_since", Double),
    Column("started_at", Double, nullable=False),
    Column("heartbeat_at", Double, nullable=False),
)

# Users' named datasets, embeddings and weights.
inputs = Table(
    "inputs",
    metadata,
    Column("id", String, unique=True, index=True),  # it keeps this when it is deleted, restored or renamed
    Column("type", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("path", Text),  # a registered folder, or else
    Column("key", Text),  # an upload's place in `Files`
    Column("details", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
)

# Apart from `inputs`, so that a name can be used again.
deleted_inputs = Table(
    "deleted_inputs",
    metadata,
    Column("id", String, primary_key=True),
    Column("type", String, nullable=False),
    Column("name", String, nullable=False),
    Column("path", Text),
    Column("key", Text),
    Column("details", JSON, nullable=False),
    Column("deleted_at", Double, nullable=False),
    _is_purging(),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", String, primary_key=True),
    Column("expires_at", Double, nullable=False),
)
