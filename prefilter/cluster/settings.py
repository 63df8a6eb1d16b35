"""The settings that select where tasks run. The profiles in configs/ document each one."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, field_validator

from prefilter import devices
from prefilter.errors import InputError

ALIGN_POOL = "align"
"""The default worker pool, which also runs the tasks of any pool that is not configured."""

EMBED_POOL = "embed"
GPU_POOL = "gpu"

MIN_CORES_PER_GPU = 2
"""One core reads input while the other feeds the GPU."""


def _check_single_word(text: str) -> str:
    if not re.fullmatch(r"[\w.@:,+=/{}-]+", text):
        raise ValueError("must be one word, with no quotes or spaces")
    return text


def _check_single_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line")
    return text


CASE_INSENSITIVE = BeforeValidator(lambda name: str(name).lower())

Word = Annotated[str, BeforeValidator(str), AfterValidator(_check_single_word)]
Lines = Annotated[
    tuple[Annotated[str, AfterValidator(_check_single_line)], ...],
    BeforeValidator(lambda value: value.splitlines() if isinstance(value, str) else value),
]


class Pool(NamedTuple):
    """The job specification of one worker pool. `cores` and `gpus` are per job."""

    name: str
    queue: str | None
    max_jobs: int
    cores: int
    gpus: int
    directives: tuple[str, ...]

    @property
    def workers_per_job(self) -> int:
        return self.gpus or self.cores


class ClusterSettings(BaseModel):
    """The cluster, its job resources, and the timeouts of tasks and workers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    cluster: Annotated[Literal["local", "slurm", "pbs"], CASE_INSENSITIVE] = Field(
        default="local", description="Where workers run."
    )
    device: Annotated[Literal["auto", "cpu", "cuda"], CASE_INSENSITIVE] = Field(
        default="auto", description="With cuda, use GPUs."
    )
    scheduler: str | None = Field(default=None, description="Use a Dask cluster that already runs.")
    client: Any = Field(default=None, exclude=True)
    workers: int | None = Field(default=None, ge=1, description="The number of worker processes.")
    quick_seconds: float = Field(default=10, ge=0)
    dashboard_port: int = Field(default=0, ge=0, le=65535, description="The dashboard's port on 127.0.0.1.")
    task_timeout: float = Field(default=1800, gt=0, le=1e6)
    start_timeout: float = Field(default=300, gt=0)
    scratch: Path | None = None

    account: Word | None = None
    queue: Word | None = None
    qos: Word | None = None
    interface: Word | None = None
    setup: Lines = ()
    directives: Lines = ()
    resources: Word | None = None
    max_jobs: int = Field(default=8, ge=1)
    cores: int = Field(default=16, ge=1)
    memory: ByteSize = Field(default=ByteSize(2 * 2**30), ge=2**27)
    walltime: str = "04:00:00"

    embed_jobs: int = Field(default=0, ge=0)
    embed_queue: Word | None = None
    embed_cores: int = Field(default=1, ge=1)
    embed_gpus: int = Field(default=0, ge=0)
    embed_directives: Lines = ()

    @field_validator("client")
    @classmethod
    def _check_client(cls, client: object) -> object:
        if client is not None and not hasattr(client, "submit"):
            raise ValueError("must be a distributed.Client; in a profile, give scheduler instead")
        return client

    @field_validator("scratch")
    @classmethod
    def _check_scratch(cls, directory: Path | None) -> Path | None:
        if directory is not None and not str(directory).startswith(("/", "$")):
            raise ValueError("must be an absolute path, or start with a variable such as $HOME")
        return directory

    @field_validator("walltime", mode="before")
    @classmethod
    def _check_walltime(cls, walltime: object) -> str:
        if not re.fullmatch(r"\d+:[0-5]\d:[0-5]\d", str(walltime)) or not str(walltime).strip("0:"):
            raise ValueError("must be hours:minutes:seconds, such as 04:00:00")
        return str(walltime)

    @property
    def walltime_seconds(self) -> int:
        hours, minutes, seconds = map(int, self.walltime.split(":"))
        return (hours * 60 + minutes) * 60 + seconds

    @property
    def uses_external_cluster(self) -> bool:
        """Whether `client` or `scheduler` names a Dask cluster that the user manages."""
        return self.client is not None or self.scheduler is not None

    @property
    def uses_local_workers(self) -> bool:
        return self.cluster == "local" and not self.uses_external_cluster

    @property
    def local_worker_count(self) -> int:
        """`workers`, or else the number of cores that affinity and cgroup limits leave to this process."""
        if self.workers:
            return self.workers
        from dask.system import CPU_COUNT

        return CPU_COUNT

    @property
    def uses_gpu(self) -> bool:
        """Whether `device` is `cuda`; `auto` selects the CPU."""
        return self.device == devices.CUDA

    def check_device(self) -> None:
        """Raise `InputError` if `device` is `cuda` and no worker can have a GPU. Skips external clusters."""
        if not self.uses_gpu or self.uses_external_cluster:
            return
        if self.cluster == "local":
            devices.count_gpus()
        elif GPU_POOL not in self.pools:
            raise InputError("--device cuda", "needs jobs with GPUs; set embed_jobs and embed_gpus in the profile")
        else:
            devices.require_cuda_build()

    @property
    def pools(self) -> dict[str, Pool]:
        """The pools whose jobs are submitted to a queue, by name. The GPU pool exists only if `uses_gpu`."""
        if self.cluster == "local" or self.uses_external_cluster:
            return {}
        pools = [
            Pool(ALIGN_POOL, self.queue, self.max_jobs, self.cores, 0, self.directives),
            Pool(
                GPU_POOL if self.embed_gpus else EMBED_POOL,
                self.embed_queue or self.queue,
                self.embed_jobs,
                max(self.embed_cores, MIN_CORES_PER_GPU * self.embed_gpus),
                self.embed_gpus,
                self.directives + self.embed_directives,
            ),
        ]
        return {pool.name: pool for pool in pools if pool.max_jobs and (self.uses_gpu or not pool.gpus)}
