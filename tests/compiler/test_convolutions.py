import json

import numpy as np
import pytest

from benchmarks.stored_program import StoredProgram, arguments
from graphkiln.compiler import xla
from graphkiln.compiler.builds import Build
from tests.compiler.random_convolutions import random_convolution
from tests.support.executables import CpuExecutable


def as_products_on_the_cpu(stablehlo):
    module = xla._without_convolutions(xla._prepared_module(stablehlo))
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


# Triton cannot tile the products of the last two.
@pytest.mark.parametrize("seed", [*range(8), 96, 169])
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
    module = xla._without_convolutions(xla._prepared_module(program))
    assert "precision = [HIGHEST, HIGHEST]" in str(module)


def strided_layers_input_gradient(element):
    x, w, y = (f"tensor<{each}x{element}>" for each in ("2x32x32x64", "7x7x64x3", "2x64x64x3"))
    return f"""
        func.func @main(%x: {x}, %w: {w}) -> {y} {{
          %y = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
            window = {{pad = [[4, 3], [4, 3]], lhs_dilate = [2, 2]}}
            {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}} : ({x}, {w}) -> {y}
          return %y : {y}
        }}""".encode()


def test_a_layer_with_few_outputs_never_holds_all_its_patches():
    build = Build("cuda:sm_90", extras=("costs",))
    costs = xla.compile_ahead(strided_layers_input_gradient("f32"), build).extras["costs"]
    patches = 4 * 2 * 64 * 64 * 7 * 7 * 64
    assert json.loads(costs)["temp_bytes"] < patches / 10


def test_half_precision_is_rounded_once():
    rng = np.random.default_rng(0)
    operands = [rng.integers(0, 9, each) for each in ((2, 32, 32, 64), (7, 7, 64, 3))]
    exact = CpuExecutable(xla.compile_executable(strided_layers_input_gradient("f32"), "cpu"))
    (expected,) = exact(*map(np.float32, operands))
    (actual,) = as_products_on_the_cpu(strided_layers_input_gradient("f16"))(
        *map(np.float16, operands)
    )
    np.testing.assert_array_equal(actual, np.float16(expected), strict=True)
