"""Where the service is and how to be let in, from arguments or else GRAPHKILN_* variables."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from graphkiln_client._errors import invalid

CaFile = str | os.PathLike[str]

_TOKEN = re.compile("[!-~]+")
_DEFAULT_SERVER = "127.0.0.1:8081"
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class Endpoint:
    server: str
    token: str = field(repr=False)
    tls: bool
    authorities: bytes | None = field(repr=False)
    """In PEM. With none, TLS trusts the public ones."""
    is_default: bool = False
    """Nothing was said about a server."""

    @classmethod
    def of(cls, server: str | None, token: str | None, ca: CaFile | None, tls: bool | None) -> Self:
        named = server or os.environ.get("GRAPHKILN_SERVER")
        server = named or _DEFAULT_SERVER
        if server.startswith(("http://", "https://")):
            raise invalid(f"The server is a gRPC address, as HOST:PORT, not {server!r}.")
        token = (os.environ.get("GRAPHKILN_TOKEN", "") if token is None else token).strip()
        if token and not _TOKEN.fullmatch(token):
            raise invalid("The token has to be one word of ASCII, without its tenant or `Bearer`.")
        if ca and tls is False:
            raise invalid("A CA file is of no use without TLS.")
        ca = os.environ.get("GRAPHKILN_CA") if ca is None else ca
        if tls is None:
            tls = bool(ca) or is_set("GRAPHKILN_TLS")
        authorities = _read_authorities(ca) if ca and tls else None
        return cls(server, token, tls, authorities, is_default=not (named or token or tls))


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no")


def _read_authorities(ca: CaFile) -> bytes:
    """Checked here, since gRPC would only say that it cannot connect."""
    try:
        text = Path(ca).expanduser().read_text(encoding="latin-1")
        certificates = "\n".join(_CERTIFICATE.findall(text)) + "\n"
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificates)
    except ssl.SSLError:
        raise invalid(f"The CA file {os.fspath(ca)!r} holds no certificate in PEM.") from None
    except OSError as error:
        raise invalid(f"Cannot read the CA file {os.fspath(ca)!r}: {error.strerror}.") from None
    return certificates.encode()
