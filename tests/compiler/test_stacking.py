import ml_dtypes
import numpy as np
import pytest

from graphkiln.compiler.stacking import Stack, Stacking
from graphkiln.compiler.xla import compile_executable
from tests.support.executables import CpuExecutable


def rotation(tensor):
    """Gives three variables each other's values, aliased as TensorFlow would."""
    alias = '{alias = {kind = "may_alias", parameter_index = array<i64>, parameter_number = 0}, '
    return f"""
    module attributes {{mhlo.input_output_alias = [{alias} output_index = array<i64: 0>}}]}} {{
      func.func @main(%a: {tensor}, %b: {tensor}, %c: {tensor}) -> ({tensor}, {tensor}, {tensor}) {{
        return %b, %c, %a : {tensor}, {tensor}, {tensor}
      }}
    }}""".encode()


def aliased_bytes(executable):
    return executable._loaded.get_compiled_memory_stats().alias_size_in_bytes


@pytest.mark.parametrize(
    ("tensor", "rows"),
    [
        ("tensor<i64>", np.array([2**40, 2, 3])),
        ("tensor<2xi1>", np.array([[True, False], [False, False], [True, True]])),
        ("tensor<1x1xbf16>", np.arange(3).astype(ml_dtypes.bfloat16).reshape(3, 1, 1)),
        ("tensor<2xcomplex<f32>>", (np.arange(6) * 1j).astype(np.complex64).reshape(3, 2)),
        ("tensor<0x4xf32>", np.ones((3, 0, 4), np.float32)),
    ],
)
@pytest.mark.parametrize("donated", [False, True])
def test_rows_of_any_type_go_to_their_places(tensor, rows, donated):
    stacking = Stacking((Stack((0, 1, 2), (0, 1, 2), donated),), results=0)
    executable = CpuExecutable(compile_executable(rotation(tensor), "cpu", stacking))
    (result,) = executable(rows)
    np.testing.assert_array_equal(result, np.roll(rows, -1, axis=0), strict=True)


@pytest.mark.parametrize("donated", [(), (1,), (0, 2)])
def test_only_donated_stacks_are_aliased(donated):
    stacks = tuple(Stack((each,), (each,), each in donated) for each in range(3))
    program = rotation("tensor<64xf32>")
    executable = CpuExecutable(compile_executable(program, "cpu", Stacking(stacks, results=0)))
    assert aliased_bytes(executable) == 256 * len(donated)
    rows = np.arange(192, dtype=np.float32).reshape(3, 64)
    np.testing.assert_array_equal(executable(*rows), np.roll(rows, -1, axis=0))


def test_a_program_with_no_parameters_and_one_with_no_outputs_are_wrapped():
    constant = b"""func.func @main() -> tensor<i32> {
      %seven = stablehlo.constant dense<7> : tensor<i32>
      return %seven : tensor<i32>
    }"""
    assert CpuExecutable(compile_executable(constant, "cpu", Stacking((), 1)))() == [7]
    idle = b"func.func @main(%a: tensor<i32>) { return }"
    run = CpuExecutable(compile_executable(idle, "cpu", Stacking((Stack((0,)),), 0)))
    assert run(np.array(1, np.int32)) == []
