"""The Keras layer that made an op, from its stack and its name scopes."""

import re

from graphkiln.ir.debug_info import Stack

_KERAS = re.compile(r"keras/(src/layers/layer|(src/)?engine/base_layer)\.py$")
_NOT_A_LAYER = re.compile(
    r"((Stateful)?PartitionedCall|while|cond|map|replica|body|then|else)(_\d+)?"
)


def layer_of(name: str, stack: Stack) -> str:
    """Each layer that was being called has opened one scope. Empty if there was none.

    Inside a scope of the user's own, this gives a layer that encloses the op's.
    """
    files = (each.file[-64:].replace("\\", "/") for each in stack if each.function == "__call__")
    depth = sum(bool(_KERAS.search(each)) for each in files)
    scopes = [each for each in name.split("/")[:-1] if not _NOT_A_LAYER.fullmatch(each)]
    return scopes[depth - 1] if 0 < depth <= len(scopes) else ""
