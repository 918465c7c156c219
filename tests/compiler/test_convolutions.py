import numpy as np
import pytest

from benchmarks.stored_program import StoredProgram, arguments
from graphkiln.compiler import xla
from graphkiln.compiler.builds import Build
from tests.compiler.random_convolutions import random_convolution
from tests.support.executables import CpuExecutable


def as_products_on_the_cpu(stablehlo):
    module = xla._without_convolutions(xla._prepared_module(stablehlo, None))
    return CpuExecutable(xla.compile_executable(str(module).encode(), "cpu"))


@pytest.mark.parametrize("seed", range(40))
def test_the_product_equals_the_convolution(seed):
    program, operands = random_convolution(seed)
    (expected,) = CpuExecutable(xla.compile_executable(program, "cpu"))(*operands)
    (actual,) = as_products_on_the_cpu(program)(*operands)
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_train_step_of_products_gives_tensorflows_results():
    program = StoredProgram.read("convnet")
    outputs = as_products_on_the_cpu(program.stablehlo)(*arguments(program.parameters))
    assert program.error(outputs) < 1e-3


@pytest.mark.parametrize("seed", range(8))
def test_an_executable_compiled_with_no_gpu_calls_no_engine_of_cudnn(seed):
    build = Build("cuda:sm_90", extras=("optimized_hlo",))
    extras = xla.compile_ahead(random_convolution(seed)[0], build).extras
    assert b"__cudnn" not in extras["optimized_hlo"]


def test_the_hlo_is_the_programs_own():
    build = Build("cuda:sm_90", extras=("hlo",))
    assert b" convolution(" in xla.compile_ahead(random_convolution(0)[0], build).extras["hlo"]


def test_the_product_keeps_the_precision():
    program = random_convolution(0)[0].replace(
        b"{batch_group_count",
        b"{precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>], "
        b"batch_group_count",
    )
    module = xla._without_convolutions(xla._prepared_module(program, None))
    assert "precision = [HIGHEST, HIGHEST]" in str(module)
