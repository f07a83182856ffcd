"""Record what jobs use, keep what is deleted, and give jobs parts and a running time."""

from collections import defaultdict
from typing import Any
from unicodedata import normalize

import sqlalchemy as sa
from alembic import op

from dcorlab.specs.sweep import differences

revision = "0002"
down_revision = "0001"

# The fields of 0.1.0's specs that may name an upload or a job.
_ROLES = {"dataset": "dataset"} | dict.fromkeys(
    ("model", "models", "perceptual_model", "targets", "other_targets"), "model"
)


def upgrade() -> None:
    for column in (
        sa.Column("parent", sa.String),
        sa.Column("variant", sa.JSON),
        sa.Column("queued_at", sa.Double),
        sa.Column("deleted_at", sa.Double),
        sa.Column("seconds", sa.Double),
        sa.Column("earlier_seconds", sa.Double),
    ):
        op.add_column("jobs", column)
    op.drop_column("jobs", "publishes")
    op.create_index(
        "ix_jobs_parent_state", "jobs", ["parent", "state"], sqlite_where=sa.text("parent IS NOT NULL")
    )
    op.create_index("ix_jobs_listed", "jobs", ["deleted_at", "parent", "number"])
    op.create_index("ix_jobs_state_queue", "jobs", ["state", "queue", "number"])
    op.create_index("ix_jobs_state_published_at", "jobs", ["state", "published_at"])
    op.execute("UPDATE jobs SET queued_at = created_at, seconds = finished_at - started_at")
    uses = op.create_table(
        "uses",
        sa.Column("job_id", sa.String, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("role", sa.String, primary_key=True),
        sa.Column("name", sa.String, primary_key=True, index=True),
    )
    op.create_table(
        "deleted_inputs",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("type", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("path", sa.Text),
        sa.Column("key", sa.Text),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Column("deleted_at", sa.Double, nullable=False),
    )
    _describe_stored_jobs(uses)


def _describe_stored_jobs(uses: sa.Table) -> None:
    jobs = sa.table(
        "jobs", sa.column("id"), sa.column("group"), sa.column("spec", sa.JSON), sa.column("variant", sa.JSON)
    )
    connection = op.get_bind()
    used = set()
    sweeps: dict[str, dict[str, Any]] = defaultdict(dict)
    for job_id, group, spec in connection.execute(sa.select(jobs.c.id, jobs.c.group, jobs.c.spec)).all():
        for field, role in _ROLES.items():
            names = spec[field] if isinstance(spec.get(field), list) else [spec.get(field)]
            used |= {(job_id, role, normalize("NFC", name)) for name in names if name}
        if group:
            sweeps[group][job_id] = {**spec, "name": None, "tags": []}  # these may have been edited
    op.bulk_insert(uses, [{"job_id": job_id, "role": role, "name": name} for job_id, role, name in used])
    for specs in sweeps.values():
        for job_id, variant in zip(specs, differences(list(specs.values())), strict=True):
            connection.execute(jobs.update().where(jobs.c.id == job_id).values(variant=variant))
