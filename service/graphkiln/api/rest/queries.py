"""The query strings that the REST API takes."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, Self

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import QueryParams

from graphkiln.api.messages import options_from
from graphkiln.errors import InvalidInput, quoted, suggestion
from graphkiln.inspection.stages import STAGES
from graphkiln.options import Options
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


class _InputQuery(_Query):
    input_format: str = Options.input_format
    function: str = Field("", description="A function of the library.")

    def message(self) -> kiln_pb2.CompileOptions:
        return kiln_pb2.CompileOptions(input_format=self.input_format, function=self.function)


class _SubgraphQuery(_InputQuery):
    fetch: list[str] = Field([], description="A tensor to compute. With none, every sink is kept.")
    feed: list[str] = Field([], description="`x`, `x:0` or `x:0=float32[8,32]`.")
    keep: list[str] = Field([], description="A node to keep for its effects.")
    signature: str = Field("", description="The signature of a MetaGraphDef or a SavedModel.")

    def message(self) -> kiln_pb2.CompileOptions:
        options = kiln_pb2.CompileOptions(
            fetches=self.fetch, feeds=self.feed, keep=self.keep, signature=self.signature
        )
        options.MergeFrom(super().message())
        return options


class _LoweringQuery(_InputQuery):
    target: list[str] = Field([], description="`cpu` (the default), `cuda:sm_NN` or `none`.")
    semantics: str = Options.semantics
    arg: list[str] = Field([], description="The spec of the function's next argument.")
    alias: list[str] = Field([], description="Argument positions that hold one variable: `0,3`.")

    def message(self) -> kiln_pb2.CompileOptions:
        options = kiln_pb2.CompileOptions(
            targets=self.target, semantics=self.semantics, args=self.arg, aliases=self.alias
        )
        options.MergeFrom(super().message())
        return options


class CompileQuery(_SubgraphQuery, _LoweringQuery):
    form: str = Field(Options.form, description="`launch`, `lazy`, `functions` or `host-compute`.")
    passes: list[str] = Field(
        [], alias="pass", description="The next pass to run, in place of the form's own."
    )
    dump_passes: bool = Field(False, description="Keep the graph before and after each pass.")
    policy: str = Options.policy
    layout: str = Field("plain", description="The only choice is `plain`.")
    executables: Literal["jaxlib", "none"] = Field("jaxlib", description="`none` compiles nothing.")
    device: str = Field("", description="Where an op that names no device runs, for a GPU target.")
    artifact: list[str] = Field([], description="`hlo`, `optimized_hlo`, `ptx` or `costs`.")
    gpu_description: str = Field("", description="XLA's GpuTargetConfigProto, as text.")
    label: str = Field("", description="What to call it in the list of compilations.")
    wait: bool = Field(True, description="If false, answer 202 at once and work in the background.")

    def options(self, offered: Sequence[str]) -> Options:
        options = kiln_pb2.CompileOptions(
            form=self.form,
            passes=self.passes,
            dump_passes=self.dump_passes,
            policy=self.policy,
            layout=self.layout,
            executables=self.executables,
            device=self.device,
            artifacts=self.artifact,
        )
        options.MergeFrom(self.message())
        return options_from(options, offered)


class InspectQuery(_LoweringQuery):
    constant: list[str] = Field([], description="An argument's position and value: `1=[4,-1]`.")
    stage: list[str] = Field([], description=f"IR to make: {', '.join(STAGES)}.")

    def request(self) -> kiln_pb2.InspectFunctionRequest:
        return kiln_pb2.InspectFunctionRequest(
            options=self.message(), constants=self.constant, stages=self.stage
        )


class ExtractQuery(_SubgraphQuery):
    name: str = Field("", description="What to call a subgraph's function.")

    def request(self) -> kiln_pb2.ExtractFunctionRequest:
        return kiln_pb2.ExtractFunctionRequest(options=self.message(), name=self.name)


class GraphQuery(_Query):
    format: Literal["binary", "text"] = "binary"
