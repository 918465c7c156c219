"""Makes a token, certificates and store keys for the compose file and the manifests.

Run it as `python -m deploy.make_secrets`. It needs only openssl.
"""

import argparse
import json
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from deploy.store_identities import identities

STORE_LOCATION = "graphkiln/cache"
FRONT_NAMES = ("localhost", "front", "front.graphkiln", "front.graphkiln.svc")
VALID_DAYS = 365


def make_secrets(folder: Path, front_names: list[str]) -> None:
    # The folder keeps others out. Its files must be readable by each container's own user.
    folder.mkdir(mode=0o700)
    (folder / "tokens").write_text(f"default {secrets.token_hex(32)}\n")
    (folder / "grafana-password").write_text(secrets.token_hex(16))
    keys = {part: (secrets.token_hex(10), secrets.token_hex(20)) for part in ("front", "worker")}
    for part, (key, secret) in keys.items():
        variables = f"AWS_ACCESS_KEY_ID={key}\nAWS_SECRET_ACCESS_KEY={secret}\n"
        (folder / f"{part}-store.env").write_text(variables)
    (folder / "store-identities.json").write_text(json.dumps(identities(STORE_LOCATION, keys)))
    _issue(folder / "cluster-tls", ["scheduler"])
    _issue(folder / "front-tls", [*FRONT_NAMES, *front_names])
    for path in folder.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)


def _issue(folder: Path, names: list[str]) -> None:
    """A certificate from an authority of its own, whose key is then thrown away."""
    folder.mkdir()
    with tempfile.NamedTemporaryFile() as authority_key:
        _certificate(
            f"graphkiln {folder.name} authority",
            ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"],
            *("-keyout", authority_key.name, "-out", folder / "ca.crt"),
        )
        _certificate(
            names[0],
            [
                "basicConstraints=critical,CA:FALSE",
                "extendedKeyUsage=serverAuth,clientAuth",
                "subjectAltName=IP:127.0.0.1," + ",".join(f"DNS:{name}" for name in names),
            ],
            *("-CA", folder / "ca.crt", "-CAkey", authority_key.name),
            *("-keyout", folder / "tls.key", "-out", folder / "tls.crt"),
        )


def _certificate(subject: str, extensions: list[str], *files: str | Path) -> None:
    command = [
        *("openssl", "req", "-x509", "-noenc", "-days", str(VALID_DAYS), "-subj", f"/CN={subject}"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", *files),
        *(word for extension in extensions for word in ("-addext", extension)),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"openssl, which must be version 3 or later, failed:\n{done.stderr}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="More DNS names for the front ends' certificate.")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "secrets")
    arguments = parser.parse_args()
    if arguments.folder.exists():
        sys.exit(f"{arguments.folder} exists. Delete it to replace every secret in it.")
    make_secrets(arguments.folder, arguments.names)
    print(f"The secrets are in {arguments.folder}.")


if __name__ == "__main__":
    main()
