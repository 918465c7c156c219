"""The user's line, or failing that the name scope, that answers for an op.

The user's lines are told from a library's by their paths, which may be another machine's.
"""

import functools
import re
from enum import Enum
from typing import NamedTuple

from graphkiln.ir.debug_info import Frame, Stack
from graphkiln.ir.graph import Node
from graphkiln.report.gradients import Gradients, local_name
from graphkiln.report.op_locations import OpLocations
from graphkiln.report.origins import Origins, is_accumulator

_DEEPEST_SCOPE = 2


class SourceLine(NamedTuple):
    source: Frame | None
    scope: str = ""

    @property
    def outermost(self) -> "SourceLine":
        """An optimizer or a branch opens a scope for each of its ops, and is still one thing."""
        return SourceLine(self.source, self.scope.partition("/")[0])


def places(
    locations: OpLocations, origins: Origins, gradients: Gradients
) -> dict[Node, SourceLine]:
    found = {}
    for node in locations.host:
        owner = locations.guarded.get(node, node)
        # A gradient adds these lists to the forward loop, under the gradient's own stack.
        maker = origins.list_of(owner)
        if maker and is_accumulator(maker) and not owner.regions:
            owner = maker
        found[node] = _place(gradients.forward(owner), locations)
    return found


def _place(node: Node, locations: OpLocations) -> SourceLine:
    if frame := user_frame(locations.stack(node)):
        return SourceLine(frame)
    holder = locations.holder(node)
    scopes = local_name(node)[1].split("/")
    # A branch or loop opens a scope of its own name.
    scope = "/".join((scopes if node.regions else scopes[:-1])[:_DEEPEST_SCOPE])
    return _place(holder, locations) if holder and not scope else SourceLine(None, scope)


_INSTALLED = re.compile(r"/(site|dist)-packages/|\.egg/")
_FRAMEWORK = re.compile(
    r"/(site|dist)-packages/(tensorflow\w*|tensorboard|tf_\w+|keras\w*|optree|numpy|absl|wrapt)/"
    r"|/tensorflow(_core)?/(python|contrib)/|/(tf_)?keras/src/|/graphkiln_client/"
    r"|/__autograph_generated_file\w*\.py$|/te?mp/tmp\w{8}\.py$|^/<frozen "
)
_STANDARD = re.compile(
    r"/lib(64)?/python[\d.]+t?/"
    r"|^/\w:.*/(c?python[^/]*|\w*conda\d*|miniforge\d*|envs/[^/]+|versions/[^/]+)(/x64)?/lib/"
)


class _Owner(Enum):
    USER = "user"
    PACKAGE = "package"
    """Installed, so usually a library, but it may be the user's own program."""
    FRAMEWORK = "framework"


def user_frame(stack: Stack) -> Frame | None:
    """The line that the user would change; None if the stack has only frameworks' lines.

    A script that just starts an installed program gives way to that program.
    """
    installed = None
    for frame in reversed(stack):
        owner = _owner(frame.file)
        if owner is _Owner.USER:
            return installed if installed and frame.function == "<module>" else frame
        if owner is _Owner.PACKAGE:
            installed = installed or frame
    return installed


def is_own(frame: Frame) -> bool:
    """Whether it is outside every library. `user_frame` may still choose one that is not."""
    return _owner(frame.file) is _Owner.USER


@functools.lru_cache(maxsize=4096)
def _owner(file: str) -> _Owner:
    # The end of a path says enough, and a long one would make the patterns slow.
    path = "/" + file[-1024:].replace("\\", "/").lower()
    if not file or _FRAMEWORK.search(path):
        return _Owner.FRAMEWORK
    if _INSTALLED.search(path):
        return _Owner.PACKAGE
    return _Owner.FRAMEWORK if _STANDARD.search(path) else _Owner.USER
