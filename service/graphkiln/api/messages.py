"""Converts the API's messages to and from the pipeline's Options, and to JSON."""

import dataclasses
import json

from google.protobuf import json_format
from google.protobuf.message import Message

from graphkiln.compiler.targets import NO_TARGET, parse_targets
from graphkiln.options import Options
from graphkiln_client.v1 import kiln_pb2


def options_from(message: kiln_pb2.CompileOptions) -> Options:
    """Fills in the defaults and checks the result."""
    given = {field.name: value for field, value in message.ListFields()}
    given["targets"] = parse_targets(message.targets)
    values = {
        name: value if isinstance(value, str) else tuple(value) for name, value in given.items()
    }
    return Options(**values)  # type: ignore[arg-type]


def options_message(options: Options) -> kiln_pb2.CompileOptions:
    fields = dataclasses.asdict(options)
    fields["targets"] = options.targets or [NO_TARGET]
    return kiln_pb2.CompileOptions(**fields)


def as_json(message: Message, indent: int | None = None) -> str:
    """With the proto's own names and with empty fields, so that the shape is always the same."""
    fields = json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return json.dumps(fields, indent=indent) + "\n"
