"""Converts the API's messages to and from Options, and to JSON."""

import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from graphkiln.compiler.targets import NO_TARGET, TARGETS, parse_targets
from graphkiln.errors import InvalidInput
from graphkiln.options import EXTRAS, NO_EXECUTABLES, TENSORFLOW, Options, check_choice, options_of
from graphkiln.pass_list import FORMS, PASSES, steps_of
from graphkiln.service.request_checks import check_counts
from graphkiln_client.v1 import kiln_pb2

_LONGEST_SHORT_OPTION = 120
_CUDA_TARGET = re.compile("cuda:sm_[0-9]{2,3}")


def options_from(message: kiln_pb2.CompileOptions, offered: Sequence[str]) -> Options:
    """Fills in the defaults and checks the result, whose targets have to be among `offered`."""
    check_counts(message)
    given: dict[str, Any] = {
        field.name: tuple(value) if field.is_repeated else value
        for field, value in message.ListFields()
    }
    given["targets"] = targets_from(message.targets, message.executables, offered)
    given["artifacts"] = extras_from(message.artifacts)
    return Options(**given)


def targets_from(named: Sequence[str], executables: str, offered: Sequence[str]) -> tuple[str, ...]:
    """Only jaxlib needs to know a GPU's architecture, so for a job any will do."""
    if executables in (TENSORFLOW, NO_EXECUTABLES):
        offered = [*TARGETS, *filter(_CUDA_TARGET.fullmatch, named)]
    return parse_targets(named, offered)


def extras_from(kinds: Sequence[str]) -> tuple[str, ...]:
    """Checks a request's extra kinds of artifact and puts them in one order."""
    for kind in kinds:
        check_choice("extra artifact", kind, EXTRAS)
    return tuple(kind for kind in EXTRAS if kind in kinds)


def check_applicable(options: Options, call: str) -> None:
    """An option that would be ignored is a mistake."""
    applicable = options_of(call)
    for each in dataclasses.fields(options):
        if each.name not in applicable and getattr(options, each.name) != each.default:
            raise InvalidInput(
                f"The option `{each.name}` does not apply here; {', '.join(applicable)} do."
            )


def options_message(options: Options) -> kiln_pb2.CompileOptions:
    fields = dataclasses.asdict(options)
    fields["targets"] = options.targets or [NO_TARGET]
    return kiln_pb2.CompileOptions(**fields)


def options_in_short(options: Options) -> str:
    """The targets, and then what differs from the defaults."""
    parts = [" ".join(options.targets) or "no target"]
    for each in dataclasses.fields(options):
        value = getattr(options, each.name)
        if each.name != "targets" and value != each.default:
            shown = " ".join(value) if isinstance(value, tuple) else str(value)
            parts.append(f"{each.name} {_clipped(shown, _LONGEST_SHORT_OPTION)}")
    return "; ".join(parts)


def _clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-length // 2 :]}"


def listed_passes() -> kiln_pb2.ListPassesResponse:
    listed = kiln_pb2.ListPassesResponse()
    for name, each in PASSES.items():
        listed.passes.add(
            name=name, summary=each.summary, parameters=each.written_defaults, needs=each.needs
        )
    for form in FORMS:
        listed.forms.add(name=form, passes=[step.name for step in steps_of(form, ())])
    return listed


def as_json(message: Message, indent: int | None = None) -> str:
    """With the proto's own names and with empty fields, so that the shape is always the same."""
    fields = json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    if isinstance(message, kiln_pb2.Compilation):
        fields = {"warning": message.warning} | fields
    return json.dumps(fields, indent=indent) + "\n"
