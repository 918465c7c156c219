"""One compile request, once it has been checked."""

from dataclasses import dataclass

from graphkiln.jobs.routes import Route
from graphkiln.options import Options

LONGEST_LABEL = 256


@dataclass(frozen=True)
class Submission:
    input_digest: str
    options: Options
    routes: tuple[Route, ...] = ()
    """One for each of the options' targets."""
    debug_info: bytes = b""
    hint: str = ""
    label: str = ""
