"""What a front end tells the others about a request: its plan, and how far it has come.

Anyone with a front end's keys can write one, so it is believed only as far as that is harmless.
Its plan has to hash to its id, and nothing in it names a blob.
"""

import dataclasses
import json
import time
from typing import NamedTuple

from google.protobuf import json_format

from graphkiln.service import released_plans
from graphkiln.service.plans import Plan, plan_key
from graphkiln.store.store import Store
from graphkiln.tasks import records
from graphkiln_client.v1.kiln_pb2 import Compilation, Error

HEARTBEAT_SECONDS = 10
_LOST_AFTER_SECONDS = 3 * HEARTBEAT_SECONDS
UNFINISHED = ("queued", "running")


class StatusRecord(NamedTuple):
    plan: Plan
    status: Compilation


def write(store: Store, plan: Plan, status: Compilation) -> None:
    fields = {
        "plan": dataclasses.asdict(plan),
        "written": time.time(),
        "status": json_format.MessageToDict(_without_products(status)),
    }
    store.uploads.put_record(records.REQUESTS, plan.key, json.dumps(fields).encode())


def read(store: Store, key: str) -> StatusRecord | None:
    stored = store.uploads.get_record(records.REQUESTS, key)
    if stored is None:
        return None
    try:
        fields = json.loads(stored)
        is_its_own = plan_key(fields["plan"]) == key
        plan = Plan(**released_plans.plan_fields(fields["plan"]))
        status = _without_products(json_format.ParseDict(fields["status"], Compilation()))
        age = time.time() - fields["written"]
    except (ValueError, TypeError, KeyError, json_format.ParseError):
        return None
    if status.state in UNFINISHED and age > _LOST_AFTER_SECONDS:
        status = abandoned(key)
    status.id = key
    return StatusRecord(plan, status) if is_its_own else None


def abandoned(key: str) -> Compilation:
    message = "The server that took the request has stopped. Send the request again."
    return Compilation(id=key, state="failed", error=Error(code="UNAVAILABLE", message=message))


def _without_products(status: Compilation) -> Compilation:
    return Compilation(
        state=status.state,
        stage=status.stage,
        error=status.error if status.HasField("error") else None,
        failures=status.failures,
        seconds=status.seconds,
        changed_parts=status.changed_parts,
    )
