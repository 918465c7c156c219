"""Has a released checkout write a store, and saves it with what that release answered.

Usage: python -m tests.released.record_store CHECKOUT tests/released/store-COMMIT.tar.xz
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.service.graphs import counter_step, layer, two_clusters
from tests.service.running import running_server

TOKENS = {"alpha": "a" * 32, "Beta": "b" * 32}
ANSWERS = "answers.json"

_STEP = {"input_format": "function_def", "arg": ["float32[2,2]", *["resource:float32[2,2]"] * 2]}
_REQUESTS = [
    ("alpha", two_clusters(3), {"fetch": "z", "label": "two clusters"}),
    ("alpha", layer(4), {"fetch": "y", "target": "none", "dump_passes": True}),
    ("alpha", layer(5), {"fetch": "y", "artifact": ["hlo", "costs"], "form": "lazy"}),
    ("alpha", counter_step(), _STEP),
    ("alpha", counter_step(), _STEP | {"layout": "stacked"}),
    ("Beta", layer(7), {"fetch": "y"}),
]


def write_tokens(folder):
    path = Path(folder, "tokens")
    path.write_text("".join(f"{tenant} {token}\n" for tenant, token in TOKENS.items()))
    return path


def as_tenant(name):
    return {"Authorization": f"Bearer {TOKENS[name]}"}


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(checkout, archive):
    source = os.pathsep.join(str(Path(checkout, each)) for each in ("service", "clients/python"))
    with tempfile.TemporaryDirectory() as folder:
        store, answers = Path(folder, "store"), []
        with running_server(store, "--tokens", write_tokens(folder), PYTHONPATH=source) as server:
            for tenant, graph, query in _REQUESTS:
                server.rest.headers.update(as_tenant(tenant))
                made = server.compile(graph, policy="all", **query)
                answers.append([tenant, server.rest.get(f"/v1/compilations/{made['id']}").json()])
        (store / ANSWERS).write_text(json.dumps(answers))
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(store, ".", filter=_anonymous)


if __name__ == "__main__":
    main(*sys.argv[1:])
