"""The settings of `serve`, `worker` and `scheduler`. Each is a flag and a GRAPHKILN_* variable."""

import ipaddress
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, FilePath, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from graphkiln.errors import InvalidInput, quoted
from graphkiln.machine.gpus import ALL
from graphkiln.machine.installations import Installation, find_installations
from graphkiln.machine.memory import usable_memory_bytes
from graphkiln.store.store import Place

_PREFIX = "GRAPHKILN_"
MAX_INPUT_BYTES = 2 << 30
DEFAULT_GPU_MEMORY_FRACTION = 0.25


@dataclass(frozen=True)
class Limits:
    task_seconds: float
    memory_bytes: int
    gpu_memory_fraction: float = DEFAULT_GPU_MEMORY_FRACTION


def _default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(max(cores or 2, 2), 8)


def _default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "graphkiln/service"


def _split(given: object) -> object:
    return [part.strip() for part in given.split(",")] if isinstance(given, str) else given


class ProcessSettings(BaseSettings):
    """What all three commands have."""

    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, frozen=True)

    host: str = Field("127.0.0.1", min_length=1, description="The address to bind.")
    allow_anonymous: bool = Field(
        False, description="Bind beyond loopback even though callers need not prove who they are."
    )
    cluster_ca: FilePath | None = Field(
        None, description="The authority that signs the certificates of a fleet's parts."
    )
    cluster_cert: FilePath | None = Field(None, description="This part's certificate in a fleet.")
    cluster_key: FilePath | None = Field(None, description="The key of --cluster-cert.")
    log_format: Literal["text", "json"] | None = Field(
        None, description="text or json; by default text on a terminal alone."
    )

    @property
    def on_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """A flag that was given wins over its variable."""
        try:
            return cls(**{name: value for name, value in flags.items() if value not in (None, ())})
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            raise InvalidInput(
                f"Bad value {quoted(str(first['input']))} for {flag_of(name)} or "
                f"{_PREFIX}{name.upper()}: {first['msg']}."
            ) from error


class SlotSettings(ProcessSettings):
    """For a process that may run tasks: a server on its own, or a fleet's worker."""

    scheduler: str = Field(
        "", description="A fleet's scheduler, as tcp://HOST:PORT or tls://HOST:PORT."
    )
    store: str = Field(
        "", description="A shared store, as s3://BUCKET/PREFIX, with the usual AWS_* variables."
    )
    workers: int = Field(
        default_factory=_default_workers,
        ge=1,
        le=1024,
        description="Worker processes; by default one for each core, from 2 to 8.",
    )
    cache_dir: Path = Field(
        default_factory=_default_cache_dir,
        description="Where results are kept; by default $XDG_CACHE_HOME/graphkiln/service.",
    )
    cache_size: ByteSize = Field(
        ByteSize(10 << 30), gt=0, description="The size past which the cache evicts."
    )
    task_timeout: float = Field(
        600, gt=0, description="Seconds allowed for one rewrite or one executable."
    )
    worker_memory: ByteSize = Field(
        default_factory=lambda: ByteSize(usable_memory_bytes() // 2),
        gt=0,
        description="A worker's resident memory; by default half the machine's or container's.",
    )
    target: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)] = Field(
        default_factory=tuple,
        description="A target to offer; by default all whose compiler is installed. Repeatable.",
    )
    tensorflow: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)] = Field(
        default_factory=tuple,
        description="A Python with another TensorFlow, whose jobs to build for too. Repeatable.",
    )
    gpus: str = Field(
        ALL,
        description="The GPUs to compile on: all, none, numbers or UUIDs with commas, or "
        "required, which is all but refuses to start with none.",
    )
    gpu_memory: float = Field(
        DEFAULT_GPU_MEMORY_FRACTION,
        gt=0,
        le=1,
        description="The share of its GPU's memory that a worker may take.",
    )
    drain_seconds: float = Field(
        20, ge=0, description="How long work in progress may go on after SIGTERM."
    )

    @property
    def place(self) -> Place:
        return Place(self.cache_dir, self.store)

    @property
    def place_for_tasks(self) -> Place:
        return Place(self.cache_dir, self.store, for_tasks=True)

    @property
    def limits(self) -> Limits:
        return Limits(self.task_timeout, self.worker_memory, self.gpu_memory)

    @property
    def installations(self) -> list[Installation]:
        return find_installations(self.tensorflow)

    @field_validator("tensorflow")
    @classmethod
    def _pythons(cls, pythons: tuple[str, ...]) -> tuple[str, ...]:
        """Links stay, since a virtual environment's Python is one. Its folder will do too."""
        paths = (Path(shutil.which(each) or each).expanduser().absolute() for each in pythons)
        return tuple(str(each / "bin/python" if each.is_dir() else each) for each in paths)

    @field_validator("scheduler")
    @classmethod
    def _an_address(cls, address: str) -> str:
        if address and not re.fullmatch(r"(tcp|tls)://[^/\s]+:\d{1,5}", address):
            raise ValueError("it must be tcp://HOST:PORT or tls://HOST:PORT")
        return address

    @field_validator("cache_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()


class Settings(SlotSettings):
    http_port: int = Field(8080, ge=0, le=65535, description="The REST port; 0 picks a free one.")
    grpc_port: int = Field(8081, ge=0, le=65535, description="The gRPC port; 0 picks a free one.")
    max_input_size: ByteSize = Field(
        ByteSize(MAX_INPUT_BYTES),
        gt=0,
        le=MAX_INPUT_BYTES,
        description="The largest file accepted.",
    )
    upload_timeout: float = Field(
        60, gt=0, description="Seconds after which an upload that has stalled is refused."
    )
    max_queue: int = Field(
        1000, ge=0, description="The tasks that may wait for a worker before new work is refused."
    )
    tls_cert: FilePath | None = Field(None, description="The certificate for REST and gRPC.")
    tls_key: FilePath | None = Field(None, description="The key of --tls-cert.")
    tokens: FilePath | None = Field(None, description="A file with one `TENANT TOKEN` per line.")
    allow_host: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)] = Field(
        default_factory=tuple,
        description="A name by which callers may reach this server, such as a proxy's. With no "
        "tokens, other names than loopback's are refused. Repeatable.",
    )


class WorkerSettings(SlotSettings):
    role: Annotated[
        tuple[Literal["rewrite", "compile"], ...], NoDecode, BeforeValidator(_split)
    ] = Field(
        default_factory=lambda: ("rewrite", "compile"),
        description="rewrite or compile; by default both. Repeatable.",
    )
    port: int = Field(0, ge=0, le=65535, description="The port that the scheduler calls; 0 is any.")
    http_port: int = Field(
        8082, ge=0, le=65535, description="The port of /metrics, /healthz and /readyz."
    )


class SchedulerSettings(ProcessSettings):
    port: int = Field(8786, ge=0, le=65535, description="The port for front ends and workers.")
    http_port: int = Field(8787, ge=0, le=65535, description="The port of /health and /metrics.")


def flag_of(setting: str) -> str:
    return "--" + setting.replace("_", "-")
