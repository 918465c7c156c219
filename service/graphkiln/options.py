"""The options of a compile request, checked without looking at the graph."""

from dataclasses import dataclass

from graphkiln.errors import InvalidInput, quoted, suggestion
from graphkiln.pass_list import FORMS, Step, steps_of
from graphkiln.placement import Device
from graphkiln.specs import Spec

INPUT_FORMATS = ("graph_def", "function_def", "function_library", "meta_graph", "saved_model")
FUNCTION_FORMATS = ("function_def", "function_library")
JAXLIB, TENSORFLOW, NO_EXECUTABLES = EXECUTABLES = ("jaxlib", "tensorflow", "none")
POLICIES = ("fast", "all")
SEMANTICS = ("tensorflow", "xla")


@dataclass(frozen=True)
class Options:
    """Everything besides the input's bytes and the toolchain that can change a result."""

    input_format: str = "graph_def"
    fetches: tuple[str, ...] = ()
    feeds: tuple[str, ...] = ()
    """Each is `x`, `x:0` or `x:0=float32[8,32]`."""
    keep: tuple[str, ...] = ()
    form: str = "launch"
    targets: tuple[str, ...] = ("cpu",)
    """`cpu` or `cuda:sm_NN`. With none, the graph is rewritten and nothing is lowered."""
    policy: str = "fast"
    semantics: str = "tensorflow"
    signature: str = ""
    function: str = ""
    args: tuple[str, ...] = ()
    """One spec for each of the function's arguments, or none at all."""
    aliases: tuple[str, ...] = ()
    """Each is a group of argument positions that hold one variable, such as `0,3`."""
    device: str = ""
    """Where an op that names none runs, if a target is a GPU."""
    executables: str = JAXLIB
    """Whose XLA they are for. The rewrite does not depend on it."""
    artifacts: tuple[str, ...] = ()
    """The extra kinds to make with each executable. The rewrite does not depend on them."""
    passes: tuple[str, ...] = ()
    """Run in place of the form's own. Each is `name` or `name:parameter=value,...`."""
    dump_passes: bool = False
    """Keep the graph as it is before and after each pass."""

    def __post_init__(self) -> None:
        check_choice("input format", self.input_format, INPUT_FORMATS)
        check_choice("form", self.form, FORMS)
        check_choice("policy", self.policy, POLICIES)
        check_choice("semantics", self.semantics, SEMANTICS)
        check_executables(self.executables, self.artifacts)
        Device.parse(self.device)
        self.steps()
        self.feed_specs()
        self.arg_specs()
        self.alias_groups()
        if self.wants_function and (self.fetches or self.feeds or self.keep or self.signature):
            raise InvalidInput(
                "A function takes argument specs, not fetches, feeds, kept nodes or a signature."
            )
        if not self.wants_function and (self.args or self.aliases):
            raise InvalidInput("Argument specs and aliases need a function; a graph takes feeds.")
        if self.signature and self.input_format not in ("meta_graph", "saved_model"):
            raise InvalidInput("Only the formats meta_graph and saved_model have signatures.")

    @property
    def wants_function(self) -> bool:
        return bool(self.function) or self.input_format in FUNCTION_FORMATS

    def steps(self) -> list[Step]:
        return steps_of(self.form, self.passes)

    def feed_specs(self) -> list[tuple[str, Spec | None]]:
        parts = (feed.partition("=") for feed in self.feeds)
        return [(name.strip(), Spec.parse(spec) if sign else None) for name, sign, spec in parts]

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
