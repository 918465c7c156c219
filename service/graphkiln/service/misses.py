"""Says why a request missed the cache: which parts of its key differ from the last one like it."""

import contextlib
import json

from graphkiln.service.plans import Plan, Submission
from graphkiln.store.digests import key_of
from graphkiln.store.store import Store, StoreUnavailable
from graphkiln.tasks import records
from graphkiln.tasks.keys import Key


def changed_parts(store: Store, submission: Submission, plan: Plan) -> list[str]:
    """Also notes this request for the next. It is only advice, so a failing store gives none."""
    names = [key_of(input=submission.input_digest)]
    names += [key_of(label=submission.label)] if submission.label else []
    with contextlib.suppress(StoreUnavailable, ValueError, TypeError):
        earlier = [store.uploads.get_record(records.LATEST_KEYS, name) for name in names]
        for name in names:
            store.uploads.put_record(records.LATEST_KEYS, name, json.dumps(plan.parts).encode())
        if record := next(filter(None, earlier), None):
            return Key(plan.parts).changes_from(Key(dict(json.loads(record))))
    return []
