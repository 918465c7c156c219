"""The certificate that both protocols present."""

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

import grpc

from graphkiln.errors import InvalidInput


@dataclass(frozen=True)
class Tls:
    for_rest: ssl.SSLContext
    for_grpc: grpc.ServerCredentials

    @classmethod
    def read(cls, certificate: Path, key: Path) -> Self:
        def refuse_password() -> NoReturn:
            raise InvalidInput(f"The key {key} has a password; --tls-key takes one without.")

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            pair = key.read_bytes(), certificate.read_bytes()
            context.load_cert_chain(certificate, key, refuse_password)
        except ssl.SSLError:
            raise InvalidInput(
                f"--tls-cert {certificate} and --tls-key {key} have to be a certificate and "
                "its own key, both in PEM."
            ) from None
        except OSError as error:
            raise InvalidInput(f"Cannot read {error.filename}: {error.strerror}.") from None
        return cls(context, grpc.ssl_server_credentials([pair]))
