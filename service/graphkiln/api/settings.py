"""The server's settings. Each is a flag of `serve` and a GRAPHKILN_* variable."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

import psutil
from pydantic import ByteSize, Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from graphkiln.errors import InvalidInput, quoted
from graphkiln.jobs.devices import ALL
from graphkiln.jobs.worker import DEFAULT_GPU_MEMORY_FRACTION

_PREFIX = "GRAPHKILN_"
MAX_INPUT_BYTES = 2 << 30


def _default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(max(cores or 2, 2), 8)


def _default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "graphkiln/service"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, frozen=True)

    host: str = Field("127.0.0.1", min_length=1, description="The address to bind.")
    http_port: int = Field(8080, ge=0, le=65535, description="The REST port; 0 picks a free one.")
    grpc_port: int = Field(8081, ge=0, le=65535, description="The gRPC port; 0 picks a free one.")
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
    max_input_size: ByteSize = Field(
        ByteSize(MAX_INPUT_BYTES),
        gt=0,
        le=MAX_INPUT_BYTES,
        description="The largest file accepted.",
    )
    task_timeout: float = Field(
        600, gt=0, description="Seconds allowed for one rewrite or one executable."
    )
    worker_memory: ByteSize = Field(
        default_factory=lambda: ByteSize(psutil.virtual_memory().total // 2),
        gt=0,
        description="The resident memory allowed to a worker; by default half the machine's.",
    )
    target: Annotated[tuple[str, ...], NoDecode] = Field(
        default_factory=tuple,
        description="A target to offer; by default all whose compiler is installed. Repeatable.",
    )
    gpus: str = Field(
        ALL, description="The GPUs to autotune on: all, none, or numbers or UUIDs with commas."
    )
    gpu_memory: float = Field(
        DEFAULT_GPU_MEMORY_FRACTION,
        gt=0,
        le=1,
        description="The share of its GPU's memory that a worker may take.",
    )

    @field_validator("target", mode="before")
    @classmethod
    def _split(cls, given: object) -> object:
        return [part.strip() for part in given.split(",")] if isinstance(given, str) else given

    @field_validator("cache_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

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


def flag_of(setting: str) -> str:
    return "--" + setting.replace("_", "-")
