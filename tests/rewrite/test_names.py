"""No result depends on what a node is called."""

import pytest
import tensorflow as tf

from graphkiln.rewrite import rewrite
from tests.support import shared
from tests.support.functions import assert_same_steps, function_request

MISLEADING = "hash_table_Lookup_{}/LookupTableFindV2"


def renamed(data):
    graph = tf.compat.v1.GraphDef.FromString(data)
    for function in graph.library.function:
        names = {node.name: MISLEADING.format(i) for i, node in enumerate(function.node_def)}

        def reference(text, names=names):
            node, colon, port = text.lstrip("^").partition(":")
            return "^" * text.startswith("^") + names.get(node, node) + colon + port

        for node in function.node_def:
            node.name, node.input[:] = names[node.name], list(map(reference, node.input))
            for index, each in enumerate(
                node.attr["_class"].list.s if "_class" in node.attr else ()
            ):
                node.attr["_class"].list.s[index] = b"loc:@" + reference(each[5:].decode()).encode()
        for table in (function.ret, function.control_ret):
            table.update({key: reference(value) for key, value in table.items()})
    return graph.SerializeToString()


def essence(result):
    clusters = [
        (e.function, c.fixed_inputs)
        for e, c in zip(result.programs, result.report.clusters, strict=True)
    ]
    return clusters, [(each.op, each.code) for each in result.report.host_ops]


@pytest.mark.parametrize("name", shared.case_names())
def test_renaming_every_node_changes_no_cluster(name):
    function, calls, _ = shared.cases().CASES[name]()
    args = next(iter(calls))
    concrete = tf.function(function).get_concrete_function(*args)
    data, options = function_request(concrete, args, policy="all", targets=())
    assert essence(rewrite(renamed(data), options)) == essence(rewrite(data, options))


def test_a_table_of_pairs_is_right_under_a_static_tables_name():
    def build():
        table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, -1.0, [0, 0], [-1, -1])

        def mean(keys):
            found = table.lookup(keys, name="pairs_Lookup")
            return tf.reduce_sum(found) / tf.cast(tf.size(found), tf.float32)

        return mean, [(tf.ones([3, 2], tf.int64),)], []

    assert_same_steps(build, rewrite, policy="all")
