"""Where a store is: in a directory, or in a bucket. Tenants have a prefix each."""

import logging
import os
import re
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from obstore.store import LocalStore, S3Store

from graphkiln.errors import InvalidInput, quoted

if TYPE_CHECKING:
    from obstore.store import RetryConfig

FORMAT_VERSION = 1
"""Raise it when an older release could misread what a newer one writes."""
UPLOADS = "uploads/"
"""All that a front end writes is under this prefix."""
SCRATCH = "scratch"
"""The folder of a directory's files that are still being written."""

_URL = re.compile(r"s3://([A-Za-z0-9][\w.-]*)((?:/\w[\w.=-]*)*)/?", re.ASCII)
_TENANT = re.compile(r"[A-Za-z0-9][\w.-]{0,62}", re.ASCII)
_REQUEST_SECONDS = 5
_CONNECT_SECONDS = 2
_OWNER = re.compile(f"(?:{UPLOADS})?tenants/([^/]+)/")

_log = logging.getLogger(__name__)


def _retries(most: int, seconds: float, longest_pause: float) -> "RetryConfig":
    return {
        "max_retries": most,
        "retry_timeout": timedelta(seconds=seconds),
        "backoff": {
            "base": 3,
            "init_backoff": timedelta(seconds=0.05),
            "max_backoff": timedelta(seconds=longest_pause),
        },
    }


# S3 answers 503 while it scales. A caller can ask again, but a task would lose its work.
_QUICK = _retries(3, 2, 0.5)
_FOR_A_TASKS_READ = _retries(100, 2, 0.5)
_FOR_A_TASKS_WRITE = _retries(1000, 30, 3)


@dataclass(frozen=True)
class Place:
    cache_dir: Path
    """The store, or with a `url`, only room for scratch files."""
    url: str = ""
    """`s3://BUCKET/PREFIX`. The AWS_* variables give the endpoint and the keys."""
    for_tasks: bool = False
    """Whether the store is opened anew for each task, whose work a failed write would waste."""

    def __post_init__(self) -> None:
        if self.url and not _URL.fullmatch(self.url):
            raise InvalidInput(
                f"The store {quoted(self.url)} is not of the form s3://BUCKET/PREFIX."
            )

    @property
    def root(self) -> Path:
        return self.cache_dir / f"v{FORMAT_VERSION}"

    def make_root(self) -> None:
        # Private, because it holds users' graphs and code that jobs will run.
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def open(self, to_write: bool = False) -> LocalStore | S3Store:
        if not self.url:
            self.make_root()
            return LocalStore(self.root)
        bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        endpoints = [text for name, text in os.environ.items() if name.startswith("AWS_ENDPOINT")]
        for_tasks = _FOR_A_TASKS_WRITE if to_write else _FOR_A_TASKS_READ
        return S3Store(
            bucket,
            prefix=f"{prefix.rstrip('/')}/v{FORMAT_VERSION}".lstrip("/"),
            # Some servers lack the bulk call, which obstore would use even for one object.
            disable_bulk_delete=True,
            client_options={
                "allow_http": any(each.startswith("http://") for each in endpoints),
                "timeout": timedelta(seconds=_REQUEST_SECONDS),
                "connect_timeout": timedelta(seconds=_CONNECT_SECONDS),
            },
            retry_config=for_tasks if self.for_tasks else _QUICK,
        )

    def warn_of_an_ignored_profile(self) -> None:
        if self.url and os.environ.get("AWS_PROFILE") and not os.environ.get("AWS_ACCESS_KEY_ID"):
            _log.warning(
                "AWS_PROFILE is ignored: the store reads no AWS configuration file. To use the "
                'profile, first run `eval "$(aws configure export-credentials --format env)"`.'
            )


def check_tenant(name: str) -> None:
    if not _TENANT.fullmatch(name):
        raise InvalidInput(
            f"{quoted(name)} is not a tenant's name: up to 63 letters, digits, dots, dashes and "
            "underscores, with a letter or a digit first."
        )


def tenant_prefix(name: str) -> str:
    if not name:
        return ""
    check_tenant(name)
    # Some disks ignore case.
    folded = re.sub("[A-Z]", lambda capital: "=" + capital[0].lower(), name)
    return f"tenants/{folded}/"


def owner_of(path: str) -> str:
    """The tenant whose share a path counts against, as its prefix spells it."""
    found = _OWNER.match(path)
    return found[1] if found else ""
