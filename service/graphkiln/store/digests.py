"""SHA-256 names for blobs and cache keys."""

import hashlib
import json
import re

from graphkiln.errors import InvalidInput, quoted

TIME_DIGITS = 16

_DIGEST = re.compile(r"[0-9a-f]{64}")


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def key_of(**parts: object) -> str:
    """Hashes named parts, each of which has a JSON form."""
    return digest_of(json.dumps(parts, sort_keys=True).encode())


def timed_key(nanoseconds: int, digest: str = "0" * 64) -> str:
    """A key that sorts by time, and ends as `digest` does."""
    return f"{nanoseconds:0{TIME_DIGITS}x}{digest[TIME_DIGITS:]}"


def is_digest(text: str) -> bool:
    return _DIGEST.fullmatch(text) is not None


def check_digest(text: str) -> None:
    if not is_digest(text):
        raise InvalidInput(
            f"{quoted(text)} is not a digest: a SHA-256 as 64 lower-case hexadecimal digits."
        )
