"""The file that describes a machine to compile for."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from google.protobuf import json_format

from graphkiln_client._errors import invalid
from graphkiln_client.v1 import kiln_pb2


class Machine(NamedTuple):
    target: str
    job: kiln_pb2.Job


def as_json(machine: Machine) -> str:
    job = json_format.MessageToDict(machine.job, preserving_proto_field_name=True)
    return json.dumps({"target": machine.target, "job": job}, indent=2)


def read(path: str | os.PathLike[str]) -> Machine:
    try:
        fields = json.loads(Path(path).read_bytes())
        job = json_format.ParseDict(fields["job"], kiln_pb2.Job(), ignore_unknown_fields=True)
        return Machine(str(fields["target"]), job)
    except OSError as error:
        raise invalid(f"Cannot read the machine {os.fspath(path)!r}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, json_format.ParseError):
        raise invalid(
            f"{os.fspath(path)!r} is not what "
            "`python -m graphkiln_client --describe-machine` prints."
        ) from None
