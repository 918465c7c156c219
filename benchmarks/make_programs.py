"""Writes the programs that `benchmarks/executables.py` runs, from the benchmarks' Keras models.

Run it from the repository's root: `uv run python -m benchmarks.make_programs`.
"""

import tensorflow as tf

from benchmarks import workloads
from benchmarks.stored_program import Parameter, StoredProgram, arguments, sample
from graphkiln.rewrite import rewrite
from graphkiln.saved_model.requests import rewritten
from tests.support.functions import call_inputs, function_request

MODELS = {"mlp": {}, "convnet": {}, "transformer": {"blocks": 2, "dropout": 0.0}}
_VELOCITY = 0.01
"""From zero, Adam's first update is the gradient's sign, which rounding can flip."""


def value_range(source):
    """The range of its present values, from which the benchmark draws."""
    values = source.numpy()
    if isinstance(source, tf.Variable) and "velocity" in source.name:
        return _VELOCITY, _VELOCITY
    return float(values.min()), float(values.max())


def constants(rewrite):
    """Large constants enter a cluster as arguments. Those of these models are all one value."""
    library = tf.compat.v1.GraphDef.FromString(rewritten.graph).library
    [main] = [each for each in library.function if each.signature.name == rewritten.report.function]
    return {
        node.name: tf.constant(tf.make_ndarray(node.attr["value"].tensor))
        for node in main.node_def
        if node.op == "Const"
    }


def make(name):
    step, batch = workloads.train_step(name, **MODELS[name])
    concrete = tf.function(step).get_concrete_function(*batch)
    # With XLA's semantics the step has no guard, so one cluster holds all of it.
    rewritten = rewrite(*function_request(concrete, batch, semantics="xla", policy="all"))
    [cluster], [program] = rewritten.report.clusters, rewritten.programs
    variables = {id(each.handle): each for each in concrete.variables}
    by_name = {
        argument.name: variables.get(id(tensor), tensor)
        for argument, tensor in zip(
            concrete.function_def.signature.input_arg, call_inputs(concrete, batch), strict=True
        )
    }
    by_name |= constants(rewrite)
    passed = [by_name[each.name.removesuffix(":0")] for each in cluster.arguments]
    slots = cluster.binding.outputs
    updates = {slot.index: at for at, slot in enumerate(slots) if slot.kind == "variable"}
    sources = [passed[slot.index] for slot in cluster.binding.parameters]
    parameters = [
        Parameter(each.dtype.name, list(each.shape), *value_range(each), updates.get(slot.index))
        for each, slot in zip(sources, cluster.binding.parameters, strict=True)
    ]

    drawn = {}
    for source, value in zip(sources, arguments(parameters), strict=True):
        drawn[id(source)] = source.assign(value) if isinstance(source, tf.Variable) else value
    loss = concrete(*(tf.constant(drawn[id(each)]) for each in batch))
    outputs = [passed[slot.index] if slot.kind == "variable" else loss for slot in slots]
    expected = [sample(each.numpy()) for each in outputs]
    StoredProgram(program.lowered.stablehlo, parameters, expected).write(name)


if __name__ == "__main__":
    for model in MODELS:
        make(model)
