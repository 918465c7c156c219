"""Bearer tokens, and the tenant of each."""

import codecs
import hashlib
import hmac
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from graphkiln.errors import InvalidInput, KilnError
from graphkiln.store.places import check_tenant

_TOKEN = re.compile("[!-~]+")
_COMMENT = re.compile(r"(^|\s)#.*")


class Unauthenticated(KilnError):
    """The request has no token that the server knows."""

    code = "UNAUTHENTICATED"


class Tokens:
    def __init__(self, tenants_by_token: Mapping[str, str]) -> None:
        self._known = [(_hashed(token), tenant) for token, tenant in tenants_by_token.items()]

    @classmethod
    def read(cls, file: Path) -> Self:
        """An error names a line and never quotes it, since any word of it may be a token."""
        tenants: dict[str, str] = {}
        for number, words in _entries(file):
            if fault := _fault_of(words, tenants):
                raise InvalidInput(f"Line {number} of the tokens file {file} {fault}.")
            tenants[words[1]] = words[0]
        if not tenants:
            raise InvalidInput(f"The tokens file {file} has no `TENANT TOKEN` line.")
        return cls(tenants)

    def tenant_of(self, authorization: str) -> str:
        """Takes an Authorization header. Its time tells nothing of how near a guess was."""
        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() != "bearer" or not token:
            raise Unauthenticated("A token is needed, as `Authorization: Bearer TOKEN`.")
        given = _hashed(token.strip())
        matches = [tenant for known, tenant in self._known if hmac.compare_digest(known, given)]
        if not matches:
            raise Unauthenticated("The token is not one that the server knows.")
        return matches[0]


def _hashed(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="backslashreplace")).digest()


def _entries(file: Path) -> Iterator[tuple[int, list[str]]]:
    try:
        content = file.read_bytes()
    except OSError as error:
        raise InvalidInput(f"Cannot read the tokens file {file}: {error.strerror}.") from None
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), 1):
        if words := _COMMENT.sub("", line).split():
            yield number, words


def _fault_of(words: list[str], earlier: Mapping[str, str]) -> str:
    if len(words) != 2:
        return "has to be two words, `TENANT TOKEN`"
    tenant, token = words
    try:
        check_tenant(tenant)
    except InvalidInput:
        return "has to begin with a tenant: a letter or digit, then up to 62 of those or of `_.-`"
    if not _TOKEN.fullmatch(token) or token[0] in "\"'":
        return "has to end with a token of ASCII characters, with no quotes around it"
    if earlier.get(token, tenant) != tenant:
        return "has the token of another tenant"
    return ""
