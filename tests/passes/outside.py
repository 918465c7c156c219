"""What the tests of outside compilation share."""

import numpy as np

from graphkiln.verify.reference_runtime.runner import LoadedGraph, Raised
from tests.passes import pictures

MARK = "_xla_outside_compilation"
TOKENS = "_xla_token_input_nodes"
X = np.float32([1, 2])


def drawn(text):
    """`~O1` marks a node for the outside group O1, and `#F` puts it in the cluster F."""
    return pictures.graph(text.replace(" ~", f" {MARK}=").replace(" #", " _encapsulate="))


def extracted(text, *passes, **options):
    passes = passes or ("infer-shapes", "encapsulate", "extract-outside")
    return pictures.run(drawn(text), *passes, **options)


def short(lines):
    """Leaves out the fixed parts of TensorFlow's long names."""
    for part in ("outside_compilation_F_F_", "outside_compilation_", "_placeholder"):
        lines = {each.replace(part, "") for each in lines}
    return {
        each.replace("_host_compute", "").replace("_xla_token_arg_node", "arg") for each in lines
    }


def top(result, *shown):
    return short(pictures.nodes(result, *shown))


def inside(result, name, *shown):
    """A host function takes its device's number from its caller, which a picture cannot show."""
    proto = pictures.parsed(result)
    for node in (each for function in proto.library.function for each in function.node_def):
        if "device_ordinal" in node.attr and node.attr["device_ordinal"].placeholder:
            node.attr["device_ordinal"].i = 0
    return short(pictures.function(proto, name, *shown))


def ops(result):
    proto = pictures.parsed(result)
    inner = (each for function in proto.library.function for each in function.node_def)
    return [each.op for each in (*proto.node, *inner)]


def outcome(graph, fetches, feeds, variables=None):
    """The results or the kind of error, and the variables afterwards."""
    loaded = LoadedGraph(pictures.parsed(graph).SerializeToString(), variables or ())
    with loaded.session() as session:
        if variables:
            session.assign_variables(variables)
        feeds = {f"{name}:0": value for name, value in feeds.items()}
        results = session.run([f"{each}:0" for each in fetches], [], feeds)
        state = session.read_variables() if variables else {}
    return results.kind if isinstance(results, Raised) else results, state


def assert_same(result, text, fetches=("y",), variables=None, **feeds):
    """Returns the results, or the kind of error, that the original gives too."""
    feeds = feeds or {"x": X}
    ours, state = outcome(result, fetches, feeds, variables)
    theirs, their_state = outcome(drawn(text), fetches, feeds, variables)
    assert type(ours) is type(theirs), (ours, theirs)
    pairs = [(ours, theirs)] if isinstance(ours, str) else list(zip(ours, theirs, strict=True))
    for mine, other in (*pairs, *((state[name], their_state[name]) for name in their_state)):
        if np.asarray(other).dtype.kind == "f":
            np.testing.assert_allclose(mine, other, rtol=1e-5)
        else:
            np.testing.assert_array_equal(mine, other)
    return ours
