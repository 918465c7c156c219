"""Where a store is: in a directory, or in a bucket. Tenants have a prefix each."""

import os
import re
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from obstore.store import LocalStore, S3Store

from graphkiln.errors import InvalidInput, quoted

FORMAT_VERSION = 1
"""Raise it when an older release could misread what a newer one writes."""

_URL = re.compile(r"s3://([A-Za-z0-9][\w.-]*)((?:/\w[\w.=-]*)*)/?", re.ASCII)
_TENANT = re.compile(r"[A-Za-z0-9][\w.-]{0,62}", re.ASCII)
_REQUEST_SECONDS = 5
_RETRY_SECONDS = 2


@dataclass(frozen=True)
class Place:
    cache_dir: Path
    """The store, or with a `url`, only room for scratch files."""
    url: str = ""
    """`s3://BUCKET/PREFIX`. The AWS_* variables give the endpoint and the keys."""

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

    def open(self) -> LocalStore | S3Store:
        if not self.url:
            self.make_root()
            return LocalStore(self.root)
        bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        endpoints = [text for name, text in os.environ.items() if name.startswith("AWS_ENDPOINT")]
        return S3Store(
            bucket,
            prefix=f"{prefix.rstrip('/')}/v{FORMAT_VERSION}".lstrip("/"),
            client_options={
                "allow_http": any(each.startswith("http://") for each in endpoints),
                "timeout": timedelta(seconds=_REQUEST_SECONDS),
                "connect_timeout": timedelta(seconds=_RETRY_SECONDS),
            },
            retry_config={
                "max_retries": 2,
                "retry_timeout": timedelta(seconds=_RETRY_SECONDS),
                "backoff": {
                    "base": 2,
                    "init_backoff": timedelta(seconds=0.05),
                    "max_backoff": timedelta(seconds=0.5),
                },
            },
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
