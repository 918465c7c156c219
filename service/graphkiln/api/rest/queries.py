"""The query strings that the REST API takes."""

import functools
from typing import TYPE_CHECKING, Any, Literal, Self

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError, create_model
from starlette.datastructures import QueryParams

from graphkiln.errors import InvalidInput, quoted, suggestion
from graphkiln.inspection.stages import STAGES
from graphkiln.options import COMPILE, EXTRACT, INSPECT, OPTIONS, Option, Options, options_of
from graphkiln_client.v1 import kiln_pb2


class _Query(BaseModel):
    """Read here and not by FastAPI, whose way took almost half the time of a cache hit."""

    @classmethod
    def read(cls, given: QueryParams) -> Self:
        repeatable = _repeatable_by_name(cls)
        for name in given:
            # A misspelt option would otherwise compile something else without a word.
            if name not in repeatable:
                raise InvalidInput(
                    f"Unknown query parameter {quoted(name)}; "
                    f"the choices are {', '.join(repeatable)}." + suggestion(name, repeatable)
                )
        values = {name: given.getlist(name) if repeatable[name] else given[name] for name in given}
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise RequestValidationError(error.errors()) from error

    @classmethod
    def described(cls) -> dict[str, Any]:
        """Its part of an OpenAPI operation."""
        return {
            "parameters": [
                {
                    "name": name,
                    "in": "query",
                    "description": schema.get("description", ""),
                    "schema": schema,
                }
                for name, schema in cls.model_json_schema()["properties"].items()
            ]
        }


@functools.cache
def _repeatable_by_name(query: type[_Query]) -> dict[str, bool]:
    fields = query.model_fields.items()
    return {field.alias or name: field.annotation == list[str] for name, field in fields}


class _OptionsQuery(_Query):
    def message(self) -> kiln_pb2.CompileOptions:
        given = self.model_fields_set & OPTIONS.keys()
        return kiln_pb2.CompileOptions(**{name: getattr(self, name) for name in given})


def _choices_schema(option: Option) -> dict[str, Any] | None:
    """Only for /docs to offer. Options checks them, with a better message."""
    listed = {"type": "string", "enum": list(option.choices)}
    return ({"items": listed} if option.singular else listed) if option.choices else None


def _taking_options(call: str) -> Any:
    """A base class with a field for each option of the call."""
    fields: dict[str, Any] = {}
    for name in options_of(call):
        option, default = OPTIONS[name], getattr(Options, name)
        choices = f" The choices are {', '.join(option.choices)}." if option.choices else ""
        kind, default = (list[str], []) if option.singular else (type(default), default)
        described = Field(
            default,
            alias=option.singular or name,
            description=option.meaning + choices,
            json_schema_extra=_choices_schema(option),
        )
        fields[name] = kind, described
    return create_model(call, __base__=_OptionsQuery, **fields)


if TYPE_CHECKING:
    _Compiling = _OptionsQuery
    _Inspecting = _OptionsQuery
    _Extracting = _OptionsQuery
else:
    _Compiling, _Inspecting, _Extracting = map(_taking_options, (COMPILE, INSPECT, EXTRACT))


class CompileQuery(_Compiling):
    digest: str = Field("", description="A stored input, in place of the body.")
    gpu_description: str = Field("", description="XLA's GpuTargetConfigProto, as text.")
    label: str = Field("", description="What to call it in the list of compilations.")
    wait: bool = Field(True, description="If false, answer 202 at once and work in the background.")


class InspectQuery(_Inspecting):
    constant: list[str] = Field([], description="An argument's position and value: `1=[4,-1]`.")
    stage: list[str] = Field([], description=f"IR to make: {', '.join(STAGES)}.")

    def request(self) -> kiln_pb2.InspectFunctionRequest:
        return kiln_pb2.InspectFunctionRequest(
            options=self.message(), constants=self.constant, stages=self.stage
        )


class ExtractQuery(_Extracting):
    name: str = Field("", description="What to call a subgraph's function.")

    def request(self) -> kiln_pb2.ExtractFunctionRequest:
        return kiln_pb2.ExtractFunctionRequest(options=self.message(), name=self.name)


class GraphQuery(_Query):
    format: Literal["binary", "text"] = "binary"


class HloQuery(_Query):
    cluster: str = Field("cluster_0", description="A cluster's name in the report.")
    stage: Literal["hlo", "optimized_hlo"] = "hlo"
