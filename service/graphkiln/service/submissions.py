"""Keeps what each compilation was asked with, so that more can be made of its input later."""

import json
from typing import NamedTuple

from google.protobuf import json_format

from graphkiln.service.messages import options_message
from graphkiln.service.plans import Submission, plan_of
from graphkiln.store.digests import is_digest
from graphkiln.store.store import Store
from graphkiln.tasks import records
from graphkiln_client.v1.kiln_pb2 import CompileOptions


class StoredSubmission(NamedTuple):
    input_digest: str
    debug_info_digest: str
    label: str
    bare_id: str
    """That of the same request without stack traces, which all jobs of one program share."""
    options: CompileOptions


def write(store: Store, compilation_id: str, submission: Submission) -> None:
    traces = submission.rewriting.debug_info_digest
    bare_id = plan_of(submission.without_stacks).key if traces else compilation_id
    options = json_format.MessageToDict(options_message(submission.options))
    for key, debug_info_digest in {compilation_id: traces, bare_id: ""}.items():
        fields = submission.input_digest, debug_info_digest, submission.label, bare_id, options
        store.uploads.put_record(records.SUBMISSIONS, key, json.dumps(fields).encode())


def read(store: Store, compilation_id: str) -> StoredSubmission | None:
    if not is_digest(compilation_id):
        return None
    try:
        *texts, options = json.loads(
            store.uploads.get_record(records.SUBMISSIONS, compilation_id) or b"[]"
        )
        input_digest, debug_info_digest, label, bare_id = map(str, texts)
        parsed = json_format.ParseDict(options, CompileOptions())
    except (ValueError, TypeError, json_format.ParseError):
        return None
    return StoredSubmission(input_digest, debug_info_digest, label, bare_id, parsed)
