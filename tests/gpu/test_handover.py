"""jaxlib's half of the hand-over, on a real GPU.

CuPy stands in for TensorFlow, and behaves as its source says that it does: one stream, an export
that drains it, an import that waits for nothing, and tensors dropped while kernels are queued.
Without TensorFlow, run it with `--noconftest`, and with service and clients/python on PYTHONPATH.
"""

import numpy as np
import pytest

cupy = pytest.importorskip("cupy")
if not cupy.is_available():
    pytest.skip("needs a GPU", allow_module_level=True)

import jax  # noqa: E402
from jaxlib import xla_client  # noqa: E402

from graphkiln.compiler import fingerprints, xla  # noqa: E402
from graphkiln.compiler.builds import Build  # noqa: E402
from graphkiln_client import _machine  # noqa: E402
from graphkiln_client._training import handover  # noqa: E402

SIZE = 1 << 20
SPIN = cupy.RawKernel(
    """extern "C" __global__ void spin(long long cycles) {
        for (long long start = clock64(); clock64() - start < cycles;) {}
    }""",
    "spin",
)


def keep_busy():
    """For about half a second."""
    SPIN((1,), (1,), (np.int64(10**9),))


class Offered:
    def __init__(self, capsule):
        self.capsule = capsule

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return 2, 0


def adopt(capsule):
    return cupy.from_dlpack(Offered(capsule))


def export_at_once(array):
    return array.__dlpack__(stream=-1)


def export(array):
    cupy.cuda.get_current_stream().synchronize()
    return export_at_once(array)


@pytest.fixture(autouse=True)
def stream():
    with cupy.cuda.Stream(non_blocking=True) as own:
        yield own
        own.synchronize()


@pytest.fixture(scope="module")
def gpu():
    return handover.device(0)


@pytest.fixture
def crossing(gpu):
    return handover.Handover(gpu, 0, export, adopt)


def load(gpu, function, *like, **options):
    specs = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in like]
    with jax.enable_x64(True):
        traced = jax.jit(function, **options).trace(*specs)
        module = traced.lower(lowering_platforms=("cuda",)).as_text()
    devices = xla_client.DeviceList((gpu,))
    compiled = gpu.client.compile_and_load(module, devices, xla_client.CompileOptions())
    return handover.Executable(gpu.client.serialize_executable(compiled), gpu)


@pytest.fixture(scope="module")
def double(gpu):
    return load(gpu, lambda x: x * 2, np.zeros(SIZE, np.float32))


def full(value):
    return cupy.full(SIZE, value, np.float32)


def values(array):
    return set(np.unique(array.get()).tolist())


def test_the_card_is_described_and_its_memory_left_alone(gpu, crossing, double):
    crossing.run(double, [full(1)])
    major = cupy.cuda.Device(0).compute_capability[:-1]
    assert f"major: {major}" in handover.describe(gpu)
    assert gpu.memory_stats()["pool_bytes"] < cupy.cuda.Device(0).mem_info[1] / 10


@pytest.mark.parametrize(("exporting", "expected"), [(export, {6}), (export_at_once, {2})])
def test_an_input_is_read_after_it_is_written_only_if_export_waits(
    gpu, double, exporting, expected
):
    crossing = handover.Handover(gpu, 0, exporting, adopt)
    x = full(1)
    crossing.run(double, [x])
    keep_busy()
    x.fill(3)
    assert values(crossing.run(double, [x])[0]) == expected


def test_a_result_is_written_before_it_is_handed_over(gpu, crossing):
    def slow(x):
        return jax.lax.fori_loop(0, 200, lambda _, y: jax.numpy.roll(y, 1) + 1, x)

    x = cupy.zeros(SIZE << 6, np.float32)
    executable = load(gpu, slow, x)
    assert crossing.run(executable, [x])[0][-1:].get() == 200

    # The control has another stream wait for the result, and reads it on this one.
    x.fill(1000)
    (result,) = executable([crossing._borrow(x, signed=False)])
    other = cupy.cuda.Stream(non_blocking=True)
    early = adopt(handover._jax.buffer_to_dlpack_managed_tensor(result, stream=other.ptr))
    assert early[-1:].get() != 1200
    result.block_until_ready()
    assert early[-1:].get() == 1200


@pytest.mark.parametrize("held", [True, False])
def test_a_dropped_result_survives_queued_reads_only_because_it_is_held(gpu, double, held):
    ones, fives, seen = full(1), full(5), full(0)
    cupy.copyto(seen, ones)
    lent = []

    def export_while_another_thread_queues(array):
        capsule = export(array)
        if lent:
            keep_busy()
            cupy.copyto(seen, lent.pop())
            handover._jax.collect_garbage()
            assert crossing._dropped
            if not held:
                crossing._dropped.clear()
        return capsule

    crossing = handover.Handover(gpu, 0, export_while_another_thread_queues, adopt)
    lent += crossing.run(double, [ones])
    crossing.run(double, [fives])
    # Several more, since the allocator need not reuse the freed block first.
    later = [double([handover.Handover(gpu, 0, export_at_once, adopt)._borrow(fives, False)])]
    later += [double(later[0]) for _ in range(16)]
    jax.block_until_ready(later)
    assert (values(seen) == {2}) == held


def test_results_are_freed_in_the_end(gpu, crossing, double):
    x = full(0)
    used = []
    for _ in range(50):
        (x,) = crossing.run(double, [x])
        used.append(gpu.memory_stats()["bytes_in_use"])
    assert max(used[10:]) <= used[0] + 3 * x.nbytes


def test_a_donated_argument_is_not_written_over(gpu, crossing):
    x = full(1)
    increment = load(gpu, lambda x: x + 1, x, donate_argnums=0)
    (y,) = crossing.run(increment, [x], donated={0})
    (z,) = crossing.run(increment, [y], donated={0})
    assert [values(each) for each in (x, y, z)] == [{1}, {2}, {3}]


@pytest.mark.parametrize("donated", [(), (0,)])
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(name, (2, 3)) for name in ("bool", "int8", "int64", "float16", "float64", "complex64")]
    + [("float32", ()), ("float32", (0, 2))],
)
def test_dtypes_and_shapes(gpu, crossing, dtype, shape, donated):
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    add = load(gpu, lambda x: x + x, x, keep_unused=True, donate_argnums=donated)
    (result,) = crossing.run(add, [cupy.asarray(x)], donated)
    np.testing.assert_array_equal(result.get(), x + x, strict=True)


def test_int32_crosses_as_uint32(gpu, crossing):
    x = np.int32([-8, 6])
    halve = load(gpu, lambda x: x >> 1, x)
    (result,) = crossing.run(halve, [cupy.asarray(x.view(np.uint32))], signed={0})
    np.testing.assert_array_equal(result.get(), np.int32([-4, 3]).view(np.uint32), strict=True)


def test_what_the_service_compiles_for_this_card_runs(gpu, crossing):
    target = f"cuda:sm_{cupy.cuda.Device(0).compute_capability}"
    x = np.arange(64, dtype=np.float32).reshape(8, 8)
    traced = jax.jit(lambda x: x @ x + 1).trace(jax.ShapeDtypeStruct(x.shape, x.dtype))
    module = traced.lower(lowering_platforms=("cuda",)).as_text().encode()
    compiled = xla.compile_ahead(module, Build(target, None, handover.describe(gpu).encode()))
    assert _machine.mismatch(fingerprints.fingerprint(target), target) == ""
    (result,) = crossing.run(handover.Executable(compiled.executable, gpu), [cupy.asarray(x)])
    np.testing.assert_array_equal(result.get(), x @ x + 1)


def test_a_tensor_on_the_host_is_refused(gpu, double):
    crossing = handover.Handover(gpu, 0, lambda array: array.__dlpack__(), adopt)
    with pytest.raises(ValueError, match="not on the device"):
        crossing.run(double, [np.zeros(SIZE, np.float32)])
