"""The query strings that the REST API takes."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from graphkiln.api.messages import options_from
from graphkiln.errors import InvalidInput, quoted, suggestion
from graphkiln.options import Options
from graphkiln_client.v1 import kiln_pb2


class _Query(BaseModel):
    model_config = ConfigDict(extra="allow")

    @model_validator(mode="after")
    def _refuse_unknown(self) -> Self:
        """A misspelt option would otherwise compile something else without a word."""
        for name in self.model_extra or ():
            known = [each.alias or key for key, each in type(self).model_fields.items()]
            raise InvalidInput(
                f"Unknown query parameter {quoted(name)}; the choices are {', '.join(known)}."
                + suggestion(name, known)
            )
        return self


class CompileQuery(_Query):
    fetch: list[str] = Field([], description="A tensor to compute. With none, every sink is kept.")
    feed: list[str] = Field([], description="`x`, `x:0` or `x:0=float32[8,32]`.")
    keep: list[str] = Field([], description="A node to keep for its effects.")
    target: list[str] = Field([], description="`cpu` (the default), `cuda:sm_NN` or `none`.")
    input_format: str = Options.input_format
    form: str = Field(Options.form, description="`launch`, `lazy`, `functions` or `host-compute`.")
    passes: list[str] = Field(
        [], alias="pass", description="The next pass to run, in place of the form's own."
    )
    dump_passes: bool = Field(False, description="Keep the graph before and after each pass.")
    policy: str = Options.policy
    semantics: str = Options.semantics
    signature: str = Field("", description="The signature of a MetaGraphDef or a SavedModel.")
    function: str = Field("", description="The function of a library to compile.")
    arg: list[str] = Field([], description="The spec of the function's next argument.")
    alias: list[str] = Field([], description="Argument positions that hold one variable: `0,3`.")
    layout: str = Field(Options.layout, description="`plain` or `stacked`.")
    artifact: list[str] = Field([], description="`hlo`, `optimized_hlo`, `ptx` or `costs`.")
    gpu_description: str = Field("", description="XLA's GpuTargetConfigProto, as text.")
    wait: bool = Field(True, description="If false, answer 202 at once and work in the background.")

    def options(self, offered: Sequence[str]) -> Options:
        return options_from(
            kiln_pb2.CompileOptions(
                input_format=self.input_format,
                fetches=self.fetch,
                feeds=self.feed,
                keep=self.keep,
                form=self.form,
                targets=self.target,
                policy=self.policy,
                semantics=self.semantics,
                signature=self.signature,
                function=self.function,
                args=self.arg,
                aliases=self.alias,
                layout=self.layout,
                artifacts=self.artifact,
                passes=self.passes,
                dump_passes=self.dump_passes,
            ),
            offered,
        )


class GraphQuery(_Query):
    format: Literal["binary", "text"] = "binary"
