"""Bind jobs to the identities of their inputs, and record sessions, sweeps' sizes and purges."""

import uuid
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_inputs, _deleted = (
    sa.table(name, *map(sa.column, ("id", "type", "name", time)), sa.column("details", sa.JSON))
    for name, time in (("inputs", "created_at"), ("deleted_inputs", "deleted_at"))
)
_jobs = sa.table("jobs", *map(sa.column, ("id", "group", "group_size", "state", "created_at")))
_uses = sa.table(
    "uses", *map(sa.column, ("job_id", "role", "name", "input_id")), sa.column("options", sa.JSON)
)


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    for table in ("jobs", "deleted_inputs"):
        op.add_column(table, sa.Column("is_purging", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("jobs", sa.Column("group_size", sa.Integer))
    op.add_column("inputs", sa.Column("id", sa.String))
    op.add_column("uses", sa.Column("input_id", sa.String))
    op.add_column("uses", sa.Column("options", sa.JSON))
    op.create_index("ix_inputs_id", "inputs", ["id"], unique=True)
    op.create_index("ix_uses_input_id", "uses", ["input_id"])
    op.drop_index("ix_uses_name", "uses")

    connection, other = op.get_bind(), _jobs.alias("other")
    size = sa.select(sa.func.count()).select_from(other).where(other.c.group == _jobs.c.group)
    connection.execute(
        _jobs.update().where(_jobs.c.group.is_not(None)).values(group_size=size.scalar_subquery())
    )
    for row in connection.execute(sa.select(_inputs)).all():
        this = _inputs.update().where(_inputs.c.type == row.type, _inputs.c.name == row.name)
        connection.execute(this.values(id=f"d0{uuid.uuid4().hex[:10]}"))
    connection.execute(
        _uses.update()
        .where(_uses.c.role == "model", _uses.c.name.in_(sa.select(_jobs.c.id)))
        .values(input_id=_uses.c.name)
    )
    _bind_stored_jobs(connection)


def _bind_stored_jobs(connection: sa.Connection) -> None:
    """A job read the input that had the name when it was submitted.

    That is certain only of an input that is older than the job: restoring one reset its age, and a purge left
    no trace. A finished job's doubtful binding gets no options, and is checked against its fingerprint.
    """
    holders: dict[tuple[bool, str], list[Any]] = defaultdict(list)  # of each name, in turn
    for query in (sa.select(_deleted).order_by(_deleted.c.deleted_at), sa.select(_inputs)):
        for row in connection.execute(query):
            holders[row.type == "dataset", row.name].append(row._asdict())
    uses = sa.select(_uses, _jobs.c.state, _jobs.c.created_at).where(_uses.c.job_id == _jobs.c.id)
    for use in connection.execute(uses).all():
        later = holders[use.role == "dataset", use.name]
        held = next((each for each in later if each.get("deleted_at", float("inf")) > use.created_at), None)
        if held is None:
            continue
        values = {"input_id": held["id"]}
        if use.state != "succeeded" or held.get("created_at", float("inf")) <= use.created_at:
            values["options"] = held["details"].get("options", {})
        this = (_uses.c.job_id == use.job_id) & (_uses.c.role == use.role) & (_uses.c.name == use.name)
        connection.execute(_uses.update().where(this).values(values))
