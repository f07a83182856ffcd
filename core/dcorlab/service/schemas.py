"""What the REST API sends and receives. The server and the client share these models."""

from datetime import datetime
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from dcorlab.results import seeds
from dcorlab.specs.base import FieldError, Name

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
STATES: tuple[State, ...] = get_args(State)


class Job(BaseModel):
    id: str
    kind: str
    name: str | None
    title: str = Field(description="Its name or else its inputs, and what sets it apart in its sweep.")
    model_names: dict[str, str] = Field({}, description="A name for each trained model that it reads, by id.")
    tags: list[str]
    group: str | None = Field(description="Shared by the jobs of one sweep.")
    group_size: int | None = Field(None, description="How many jobs the sweep had, deleted ones included.")
    variant: dict[str, Any] = Field({}, description="The fields that set the job apart in its sweep.")
    state: State
    attempt: int = Field(description="How often a worker has started the job.")
    progress: float = Field(description="From 0 to 1.")
    message: str = Field(description="What a running job is doing.")
    waiting: str | None = Field(description="Why a queued job has not started.")
    seconds_left: float | None = Field(description="Null until the job has shown its pace, and if overdue.")
    seconds: float | None = Field(None, description="Time spent running, over all attempts and parts.")
    worker: str | None
    spec: dict[str, Any] = Field(description="With the preset and every default filled in.")
    summary: dict[str, Any] | None
    provenance: dict[str, Any] | None = Field(description="Seed, dataset fingerprint, versions and device.")
    error: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def done(self) -> bool:
        return self.state not in ("queued", "running")

    def as_run(self) -> seeds.Run:
        return seeds.run_of(self.spec, self.summary, self.provenance)


class JobPage(BaseModel):
    jobs: list[Job] = Field(description="Newest first.")
    total: int = Field(description="How many jobs match, on all pages.")


class JobEdit(BaseModel):
    """A field that is left out stays as it is."""

    model_config = ConfigDict(extra="forbid")

    name: Name | None = None
    tags: list[Name] = Field(default_factory=list, max_length=20)


class Dependant(BaseModel):
    """A job that could not finish or resume without what was to be deleted."""

    id: str
    kind: str
    name: str | None
    title: str
    state: State


class Deleted(BaseModel):
    id: str = Field(description="A job keeps its own.")
    type: Literal["job", "dataset", "embeddings", "weights"]
    name: str | None
    title: str
    kind: str | None = Field(None, description="Of a job.")
    group: str | None = Field(None, description="Of a job in a sweep.")
    deleted_at: datetime


class Problem(BaseModel):
    """The body of every refusal."""

    detail: str
    errors: list[FieldError] = []
    dependants: list[Dependant] = []


class Validation(BaseModel):
    specs: list[dict[str, Any]] = Field(description="The resolved spec of each job that would be queued.")


class Curve(BaseModel):
    steps: list[int]
    values: list[float | None] = Field(description="Null where the value was not finite.")


class Metrics(BaseModel):
    attempt: int = Field(
        description="When this changes, read afresh: a resumed job rewrites its last points."
    )
    curves: dict[str, Curve]


class LogLine(BaseModel):
    number: int = Field(description="Pass the last one as `after` to read on.")
    time: datetime
    level: str
    text: str


class Artifact(BaseModel):
    path: str
    size: int = Field(description="In bytes.")


class KindInfo(BaseModel):
    name: str
    question: str
    description: str
    trains: bool
    example: dict[str, Any]
    json_schema: dict[str, Any]
    main_fields: list[str]
    presets: dict[str, dict[str, Any]]


class TrainedModel(BaseModel):
    id: str = Field(description="The job's id, which is the model's name in a spec.")
    kind: str
    name: str | None
    title: str = Field(description="Its name, or else what was trained on what. No two are the same.")


class Models(BaseModel):
    pretrained: list[str] = Field(description="timm names with their weights' tag.")
    architectures: list[str] = Field(description="Names without a tag, timm's and the built-in small nets.")
    trained: list[TrainedModel]


class Gpu(BaseModel):
    name: str
    memory_total: int
    memory_used: int


class Machine(BaseModel):
    """Where a worker runs. Memory and disk are in bytes."""

    host: str
    pid: int
    gpus: list[Gpu]
    memory_total: int
    memory_used: int
    disk_free: int
    memory_limit: int | None = Field(None, description="The most that one job may take.")
    gpu_problem: str | None = Field(
        None, description="Why the worker cannot use the GPU that it is meant for."
    )


class Worker(Machine):
    id: str
    device: str
    takes: list[str] = Field(description="`analysis`, `training`, both, or with a `gpu_problem` neither.")
    alive: bool
    job_id: str | None
    started_at: datetime
    heartbeat_at: datetime


class DiskUse(BaseModel):
    """In bytes. `cache` and `free` are those of the server's own home."""

    jobs: int
    uploads: int
    cache: int
    free: int


class Health(BaseModel):
    ready: bool
    database: bool
    broker: bool
    sign_in: bool = Field(False, description="Whether the server asks for a token.")
    version: str
