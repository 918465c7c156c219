"""One compile request, once it has been checked."""

from dataclasses import dataclass

from graphkiln.compiler.fingerprints import Processor
from graphkiln.options import Options


@dataclass(frozen=True)
class Submission:
    input_digest: str
    options: Options
    processor: Processor | None = None
    """What the target `cpu` stands for, unless it is this machine's processor."""
    debug_info: bytes = b""
    hint: str = ""
