"""A server behind TLS and tokens."""

import contextlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import trustme

from graphkiln_client.v1.kiln_pb2_grpc import KilnStub
from tests.service.running import Server, channel_to, rest_client, running_server

ADA, BOB = "ada-0f3c9d2b7e6a41c58", "bob-93b1c07d5e2f48a6d"
TOKENS = {"ada": ADA, "bob": BOB}


@dataclass
class Guarded(Server):
    ca: Path
    log: Path

    @contextlib.contextmanager
    def called_with(self, token):
        with (
            rest_client(self.http, token, self.ca) as rest,
            channel_to(self.grpc, token, self.ca) as channel,
        ):
            yield replace(self, rest=rest, stub=KilnStub(channel))

    def logged(self, request_id):
        lines = [line for line in self.log.read_text().splitlines() if request_id in line]
        return [json.loads(line) for line in lines]


def write_tokens(folder):
    (folder / "tokens").write_text("".join(f"{name} {token}\n" for name, token in TOKENS.items()))
    return folder / "tokens"


def write_certificates(folder):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    return folder / "ca.pem", folder / "cert.pem", folder / "key.pem"


@contextlib.contextmanager
def running_guarded(folder):
    ca, certificate, key = write_certificates(folder)
    flags = ["--tokens", write_tokens(folder), "--tls-cert", certificate, "--tls-key", key]
    flags += ["--workers", "1", "--max-queue", "0", "--log-format", "json"]
    with (
        (folder / "log").open("w") as log,
        running_server(folder / "cache", *flags, token=ADA, ca=ca, log=log) as server,
    ):
        yield Guarded(**vars(server), ca=ca, log=folder / "log")
