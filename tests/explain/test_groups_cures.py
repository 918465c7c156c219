"""Each program is written twice: with a fault, and with the change that its cure asks for."""

import re
from pathlib import Path

import keras
import pytest
import tensorflow as tf

import graphkiln
from graphkiln.report.cures import BY_CODE
from graphkiln.rewrite import rewrite
from tests.explain.test_groups import IDS, W, X, layers, report_of, roots
from tests.support.functions import assert_same_steps
from tests.support.graphs import graph_of, rewritten, v1

CURES = {}


def cured_by(words):
    def register(program):
        CURES[program] = words
        return program

    return register


@cured_by("print them outside")
def printing(x, ids, cured):
    if not cured:
        tf.print(x)
    return layers(x)


@cured_by("summary outside")
def summary(x, ids, cured):
    mean = tf.reduce_mean(layers(x))
    return mean if cured else tf.raw_ops.ScalarSummary(tags="mean", values=mean)


@cured_by("with TensorFlow ops")
def python_function(x, ids, cured):
    return layers(tf.sin(x) if cured else tf.py_function(tf.sin, [x], tf.float32))


@cured_by("tf.where(mask, x, 0)")
def filtering(x, ids, cured):
    keep = x[:, 0] > 0
    return layers(tf.where(keep[:, None], x, 0) if cured else tf.boolean_mask(x, keep))


@cured_by("unsorted_segment_sum")
def unique(x, ids, cured):
    if cured:
        return layers(tf.math.unsorted_segment_sum(x, ids, 4))
    values, positions = tf.unique(ids)
    return layers(tf.math.unsorted_segment_sum(x, positions, tf.size(values)))


@cured_by("unsorted_segment_")
def segments(x, ids, cured):
    return layers(tf.math.unsorted_segment_sum(x, ids, 4) if cured else tf.math.segment_sum(x, ids))


@cured_by("maxlen=limit")
def size_from_data(x, ids, cured):
    return tf.sequence_mask(ids, maxlen=9 if cured else None, dtype=tf.float32)[..., None] * W[0]


@cured_by("dynamic_size=False")
def growing(x, ids, cured):
    trail = tf.TensorArray(tf.float32, size=6 if cured else 1, dynamic_size=not cured)
    i = 0
    while i < ids[0]:
        tf.autograph.experimental.set_loop_options(maximum_iterations=6 if cured else None)
        x = layers(x)
        trail = trail.write(i, x)
        i += 1
    return trail.stack()


@cured_by("a constant size")
def sized_by_data(x, ids, cured):
    count = 6 if cured else ids[0]
    trail = tf.TensorArray(tf.float32, size=count, element_shape=x.shape)
    for i in tf.range(count):
        trail = trail.write(i, layers(x))
    return trail.stack()


@cured_by("a constant number of times")
def loop_gradient(x, ids, cured, most=None):
    def goes_on(x):
        return tf.reduce_sum(x) > 1

    with tf.GradientTape() as tape:
        if cured:
            for _ in tf.range(9):
                tf.autograph.experimental.set_loop_options(maximum_iterations=9)
                x = tf.where(goes_on(x), layers(x), x)
        else:
            (x,) = tf.while_loop(goes_on, lambda x: [layers(x)], [x], maximum_iterations=most)
    return tape.gradient(x, W)


@cured_by("instead of concatenating")
def concatenating(x, ids, cured):
    if cured:
        return sized_by_data(x, ids, cured)
    rows = x
    for _ in tf.range(6):
        tf.autograph.experimental.set_loop_options(
            shape_invariants=[(rows, tf.TensorShape([None, 16]))]
        )
        rows = tf.concat([rows, layers(x)], 0)
    return rows


@cured_by("tf.broadcast_to or pad")
def branches(x, ids, cured):
    def mean():
        row = tf.reduce_mean(x, 0, keepdims=cured)
        return tf.broadcast_to(row, x.shape) if cured else row

    return tf.exp(tf.cond(ids[0] > 0, lambda: layers(x), mean))


@cured_by('method="bilinear"')
def resizing(x, ids, cured):
    image = tf.reshape(layers(x), (1, 8, 16, 1))
    return tf.image.resize(image, (9, 9), "bilinear" if cured else "bicubic")


@cured_by("tf.gather the padded ids")
def embedding_bag(x, ids, cured):
    bags = tf.reshape(ids, (2, 4))
    if cured:
        return layers(tf.reduce_sum(tf.gather(W, bags) * tf.cast(bags > 0, W.dtype)[..., None], 1))
    return layers(tf.nn.embedding_lookup_sparse(W, tf.sparse.from_dense(bags), None))


def to_change(report):
    return [group.cure for group in roots(report) if not group.cure.startswith("Nothing")]


@pytest.mark.parametrize("program", CURES, ids=lambda program: program.__name__)
def test_the_cure_makes_the_group_vanish(program):
    (cure,) = to_change(report_of(program, X, IDS, False))
    assert CURES[program] in cure
    report = report_of(program, X, IDS, True)
    assert to_change(report) == []
    assert {group.code for group in report.groups} <= {"guard", "hoisted", "too_small"}


def test_an_optimizer_is_cured_by_dense_gradients():
    table, optimizer = keras.Variable(tf.ones((16, 16))), keras.optimizers.Adagrad()
    optimizer.build([table])

    def step(ids, cured):
        with tf.GradientTape() as tape:
            loss = layers(tf.gather(table, ids))
        gradient = tape.gradient(loss, table)
        optimizer.apply([tf.convert_to_tensor(gradient) if cured else gradient], [table])

    assert "tf.convert_to_tensor on each gradient" in report_of(step, IDS, False).groups[0].cure
    assert to_change(report_of(step, IDS, True)) == []


def test_the_gradient_of_a_loop_that_stops_early_needs_a_bound_and_xla_semantics():
    (cure,) = to_change(report_of(loop_gradient, X, IDS, False, 9))
    assert "maximum_iterations and semantics=xla" in cure
    assert to_change(report_of(loop_gradient, X, IDS, False, 9, semantics="xla")) == []


@pytest.mark.parametrize(
    "middle",
    [
        lambda x: tf.nn.dropout(x, 0.5, seed=3),
        lambda x: tf.linalg.inv(x[:, :8]) @ x,
    ],
    ids=["dropout", "inverse"],
)
def test_xla_semantics_cures_what_names_it(middle):
    def step(x):
        return layers(middle(layers(x)))

    (cure,) = to_change(report_of(step, X))
    assert "semantics=xla" in cure
    assert not report_of(step, X, semantics="xla").groups


@pytest.mark.parametrize("modern", [False, True])
def test_tensorflow_1_is_cured_by_its_two_switches(modern):
    def build():
        scale = v1.get_variable("scale", (4, 4), use_resource=modern)
        x = v1.placeholder(tf.float32, (4, 4))
        with tf.name_scope("update"):
            y = v1.cond(x[0, 0] > 0, lambda: x @ x, lambda: -x)
            scale.assign_add(y @ y)

    cures = to_change(rewritten(graph_of(build, functional=modern), targets=()).report)
    named = {name for cure in cures for name in re.findall(r"enable_\w+", cure)}
    assert named == (set() if modern else {"enable_control_flow_v2", "enable_resource_variables"})
    assert len(cures) == len(named)


@pytest.mark.parametrize(("start", "limit", "step"), [(0, 4, 1), (1, 4, 2), (0, 5, 1), (3, -1, -1)])
def test_a_loop_over_a_range_writes_what_tensorflow_writes(start, limit, step):
    def fill(x):
        trail = tf.TensorArray(tf.float32, size=4, element_shape=x.shape)
        for i in tf.range(start, limit, step):
            x = tf.sin(x @ x)
            trail = trail.write(i, x)
        return trail.stack()

    (result,) = assert_same_steps(lambda: (fill, [(tf.eye(2),)], []), rewrite)
    assert not result.report.host_ops


def test_every_code_has_a_cure_and_a_row_in_the_manual():
    service = Path(graphkiln.__file__).parent
    source = "".join(path.read_text() for path in service.rglob("*.py"))
    codes = set(re.findall(r'\bRefusal\(\s*"(\w+)"', source))
    assert codes == set(BY_CODE)
    manual = (Path(__file__).parents[2] / "docs/reference/reports.md").read_text()
    cells = re.findall(r"^\| (`.*?) \|", manual, re.MULTILINE)
    assert codes <= set(re.findall(r"`(\w+)`", " ".join(cells)))
