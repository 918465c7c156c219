"""The one table of a request's options, from which the proto, REST and the commands take theirs."""

from dataclasses import dataclass, field, fields
from typing import NamedTuple, TypeVar

from graphkiln.errors import InvalidInput, quoted, suggestion
from graphkiln.pass_list import FORMS, Step, steps_of
from graphkiln.placement import Device
from graphkiln.specs import Spec
from graphkiln_client._shared.choices import POLICIES, SEMANTICS

INPUT_FORMATS = ("graph_def", "function_def", "function_library", "meta_graph", "saved_model")
FUNCTION_FORMATS = ("function_def", "function_library")
JAXLIB, TENSORFLOW, NO_EXECUTABLES = EXECUTABLES = ("jaxlib", "tensorflow", "none")
EXTRAS = ("hlo", "optimized_hlo", "ptx", "costs")
"""The kinds of artifact that are made only on request."""

COMPILE, INSPECT, EXTRACT = "compile", "inspect", "extract"

T = TypeVar("T")


class Option(NamedTuple):
    number: int
    """In the message CompileOptions."""
    meaning: str
    singular: str = ""
    """A list's name in a query and as a flag, where it is given once for each value."""
    metavar: str = ""
    choices: tuple[str, ...] = ()
    also_for: tuple[str, ...] = ()
    """The calls besides COMPILE that it applies to."""

    def default(self, value: T) -> T:
        return field(default=value, metadata={"option": self})


@dataclass(frozen=True)
class Options:
    """Everything besides the input's bytes and the toolchain that can change a result."""

    input_format: str = Option(
        1,
        "What the input is; by default its content tells. It may be binary, text or JSON, and "
        "gzipped or in a zip or a tar.",
        choices=INPUT_FORMATS,
        also_for=(INSPECT, EXTRACT),
    ).default("")
    fetches: tuple[str, ...] = Option(
        2,
        "A tensor to compute, or its key in a signature. With none, every sink is kept.",
        "fetch",
        "TENSOR",
        also_for=(EXTRACT,),
    ).default(())
    feeds: tuple[str, ...] = Option(
        3,
        "An input or its key in a signature, such as x or x:0=float32[8,32].",
        "feed",
        "NAME[=SPEC]",
        also_for=(EXTRACT,),
    ).default(())
    keep: tuple[str, ...] = Option(
        4, "A node to keep for its effects.", "keep", "NODE", also_for=(EXTRACT,)
    ).default(())
    form: str = Option(5, "How the rewritten graph calls its clusters.", choices=FORMS).default(
        "launch"
    )
    targets: tuple[str, ...] = Option(
        6,
        "cpu (the default), cuda:sm_NN, or none, which lowers nothing.",
        "target",
        "TARGET",
        also_for=(INSPECT,),
    ).default(("cpu",))
    """Here, `none` is the empty list."""
    policy: str = Option(
        7, "Compile what pays, all that is safe, or what pays but no convolution.", choices=POLICIES
    ).default("fast")
    semantics: str = Option(
        8,
        "Keep TensorFlow's checks and seeds, or act as jit_compile=True does.",
        choices=SEMANTICS,
        also_for=(INSPECT,),
    ).default("tensorflow")
    signature: str = Option(
        9, "The signature of a MetaGraphDef or a SavedModel.", metavar="NAME", also_for=(EXTRACT,)
    ).default("")
    function: str = Option(
        10, "A function of the library.", metavar="NAME", also_for=(INSPECT, EXTRACT)
    ).default("")
    args: tuple[str, ...] = Option(
        11,
        "The function's next argument, such as float32[8,32] or resource:float32[32,4].",
        "arg",
        "SPEC",
        also_for=(INSPECT,),
    ).default(())
    aliases: tuple[str, ...] = Option(
        12,
        "Argument positions that hold one variable, such as 0,3.",
        "alias",
        "I,J",
        also_for=(INSPECT,),
    ).default(())
    layout: str = Option(
        13,
        "How executables take their variables: as the cluster's binding says.",
        choices=("plain",),
    ).default("plain")
    artifacts: tuple[str, ...] = Option(
        14, "Something more to make with each executable.", "artifact", choices=EXTRAS
    ).default(())
    passes: tuple[str, ...] = Option(
        15, "The next pass, in place of the form's own.", "pass", "NAME[:KEY=VALUE,...]"
    ).default(())
    dump_passes: bool = Option(16, "Keep the graph as it is before and after each pass.").default(
        False
    )
    executables: str = Option(
        17,
        "Whose XLA they are for. With none, clusters are lowered and not compiled.",
        choices=EXECUTABLES,
    ).default(JAXLIB)
    device: str = Option(
        18, "With a GPU target, where an op that names no device runs, such as /device:GPU:1."
    ).default("")

    def __post_init__(self) -> None:
        check_layout(self.layout)
        check_executables(self.executables, self.artifacts)
        if self.input_format:
            check_choice("input format", self.input_format, INPUT_FORMATS)
        for name in ("form", "policy", "semantics"):
            check_choice(name, getattr(self, name), OPTIONS[name].choices)
        Device.parse(self.device)
        self.steps()
        self.feed_specs()
        self.arg_specs()
        self.alias_groups()
        is_of_a_graph = self.fetches or self.feeds or self.keep or self.signature
        if self.wants_function and is_of_a_graph:
            raise InvalidInput(
                "A function takes argument specs, not fetches, feeds, kept nodes or a signature."
            )
        # With no format, a worker checks again once the content has told it.
        is_graph = is_of_a_graph or (self.input_format and not self.wants_function)
        if is_graph and (self.args or self.aliases):
            raise InvalidInput("Argument specs and aliases need a function; a graph takes feeds.")
        if self.signature and self.input_format not in ("", "meta_graph", "saved_model"):
            raise InvalidInput("Only the formats meta_graph and saved_model have signatures.")

    @property
    def wants_function(self) -> bool:
        return bool(self.function) or self.input_format in FUNCTION_FORMATS

    def steps(self) -> list[Step]:
        return steps_of(self.form, self.passes)

    def feed_specs(self) -> list[tuple[str, Spec | None]]:
        return list(map(_feed_spec, self.feeds))

    def arg_specs(self) -> list[Spec]:
        return [Spec.parse(text) for text in self.args]

    def alias_groups(self) -> list[list[int]]:
        groups = []
        for text in self.aliases:
            positions = [part.strip() for part in text.split(",")]
            if len(positions) < 2 or not all(p.isdecimal() and len(p) < 10 for p in positions):
                raise InvalidInput(
                    f"The alias group {quoted(text)} is not a list of argument positions like 0,3."
                )
            groups.append([int(position) for position in positions])
        return groups


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Options)}


def _feed_spec(feed: str) -> tuple[str, Spec | None]:
    name, sign, spec = (part.strip() for part in feed.partition("="))
    if sign and not (name and spec):
        raise InvalidInput(
            f"The feed {quoted(feed)} lacks a {'spec' if name else 'name'}. "
            "Give both as one value, such as x=float32[8,32]."
        )
    return name, Spec.parse(spec) if sign else None


def options_of(call: str) -> tuple[str, ...]:
    """The names of those that apply to it."""
    return tuple(name for name, each in OPTIONS.items() if call in (COMPILE, *each.also_for))


def check_layout(layout: str) -> None:
    if layout == "stacked":
        raise InvalidInput(
            "This service no longer has the `stacked` layout that graphkiln 0.2 asks for. "
            "Upgrade graphkiln where the client runs."
        )
    check_choice("layout", layout or "plain", ("plain",))


def check_executables(executables: str, artifacts: tuple[str, ...]) -> None:
    check_choice("kind of executables", executables, EXECUTABLES)
    if artifacts and executables != JAXLIB:
        raise InvalidInput("Extra artifacts come only with jaxlib's executables.")


def check_choice(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InvalidInput(
            f"Unknown {what} {quoted(value)}; the choices are {', '.join(choices)}."
            + suggestion(value, choices)
        )
