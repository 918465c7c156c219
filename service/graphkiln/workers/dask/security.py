"""TLS between a fleet's parts. Whoever can reach the scheduler can run code on every worker."""

import ssl

from distributed import Security

from graphkiln.errors import InvalidInput
from graphkiln.settings import ProcessSettings

_FLAGS = "--cluster-ca, --cluster-cert and --cluster-key"


def security_of(settings: ProcessSettings, scheduler: str = "") -> Security:
    """Both ends of a connection must show a certificate that the authority has signed."""
    files = (settings.cluster_ca, settings.cluster_cert, settings.cluster_key)
    if any(files) and not all(files):
        raise InvalidInput(f"TLS between a fleet's parts needs all of {_FLAGS}.")
    if scheduler and scheduler.startswith("tls://") != all(files):
        raise InvalidInput(f"A tls:// scheduler and {_FLAGS} go together.")
    if not all(files):
        return Security(require_encryption=False)  # type: ignore[no-untyped-call]
    authority, certificate, key = map(str, files)
    own = {
        f"tls_{part}_{name}": file
        for part in ("client", "scheduler", "worker")
        for name, file in (("cert", certificate), ("key", key))
    }
    security = Security(  # type: ignore[no-untyped-call]
        require_encryption=True, tls_ca_file=authority, **own
    )
    try:
        security.get_connection_args("client")  # type: ignore[no-untyped-call]
    except ssl.SSLError as error:
        raise InvalidInput(
            f"{_FLAGS} must be PEM files, and the key the certificate's own: {error}"
        ) from error
    return security


def check_private(settings: ProcessSettings) -> None:
    if not (settings.on_loopback or settings.cluster_ca or settings.allow_anonymous):
        raise InvalidInput(
            f"Anyone who can reach {settings.host} could run code here. "
            f"Give {_FLAGS}, or on a private network, --allow-anonymous."
        )
