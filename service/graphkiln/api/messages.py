"""Converts the API's messages to and from the pipeline's Options, and to JSON."""

import dataclasses
import json
import re
from collections.abc import Sequence

from google.protobuf import json_format
from google.protobuf.message import Message

from graphkiln.api.limits import check_counts
from graphkiln.compiler.builds import EXTRAS
from graphkiln.compiler.targets import NO_TARGET, TARGETS, parse_targets
from graphkiln.errors import InvalidInput
from graphkiln.options import NO_EXECUTABLES, TENSORFLOW, Options, check_choice
from graphkiln.pass_list import FORMS, PASSES, steps_of
from graphkiln_client.v1 import kiln_pb2

INSPECTION_OPTIONS = ("input_format", "function", "args", "aliases", "semantics", "targets")
EXTRACTION_OPTIONS = ("input_format", "function", "fetches", "feeds", "keep", "signature")
_CUDA_TARGET = re.compile("cuda:sm_[0-9]{2,3}")


def options_from(message: kiln_pb2.CompileOptions, offered: Sequence[str]) -> Options:
    """Fills in the defaults and checks the result, whose targets have to be among `offered`."""
    check_counts(message)
    given = {field.name: value for field, value in message.ListFields()}
    check_layout(given.pop("layout", ""))
    given["targets"] = targets_from(message, offered)
    given["artifacts"] = extras_from(message.artifacts)
    values = {
        name: value if isinstance(value, str | bool) else tuple(value)
        for name, value in given.items()
    }
    return Options(**values)  # type: ignore[arg-type]


def targets_from(
    message: kiln_pb2.CompileOptions | kiln_pb2.SpecializeRequest, offered: Sequence[str]
) -> tuple[str, ...]:
    """Only jaxlib needs to know a GPU's architecture, so for a job any will do."""
    if message.executables in (TENSORFLOW, NO_EXECUTABLES):
        offered = [*TARGETS, *filter(_CUDA_TARGET.fullmatch, message.targets)]
    return parse_targets(message.targets, offered)


def check_layout(layout: str) -> None:
    if layout == "stacked":
        raise InvalidInput(
            "This service no longer has the `stacked` layout that graphkiln 0.2 asks for. "
            "Upgrade graphkiln where the client runs."
        )
    check_choice("layout", layout or "plain", ("plain",))


def extras_from(kinds: Sequence[str]) -> tuple[str, ...]:
    """Checks a request's extra kinds of artifact and puts them in one order."""
    for kind in kinds:
        check_choice("extra artifact", kind, EXTRAS)
    return tuple(kind for kind in EXTRAS if kind in kinds)


def check_applicable(options: Options, applicable: Sequence[str]) -> None:
    """An option that would be ignored is a mistake."""
    for each in dataclasses.fields(options):
        if each.name not in applicable and getattr(options, each.name) != each.default:
            raise InvalidInput(
                f"The option `{each.name}` does not apply here; {', '.join(applicable)} do."
            )


def options_message(options: Options) -> kiln_pb2.CompileOptions:
    fields = dataclasses.asdict(options)
    fields["targets"] = options.targets or [NO_TARGET]
    return kiln_pb2.CompileOptions(**fields)


def listed_passes() -> kiln_pb2.ListPassesResponse:
    listed = kiln_pb2.ListPassesResponse()
    for name, each in PASSES.items():
        listed.passes.add(
            name=name, summary=each.summary, parameters=each.parameters, needs=each.needs
        )
    for form in FORMS:
        listed.forms.add(name=form, passes=[step.name for step in steps_of(form, ())])
    return listed


def as_json(message: Message, indent: int | None = None) -> str:
    """With the proto's own names and with empty fields, so that the shape is always the same."""
    fields = json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return json.dumps(fields, indent=indent) + "\n"
