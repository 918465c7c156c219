import json
import subprocess
import sys

import jax
import ml_dtypes
import numpy as np
import pytest

from graphkiln.compiler.builds import Build, CompileError
from graphkiln.compiler.gpus import GPUS, read_card
from graphkiln.compiler.xla import compile_ahead, compile_executable
from graphkiln.errors import InvalidInput
from graphkiln.options import EXTRAS
from tests.support.device_code import cuda_architectures, is_for_cuda
from tests.support.executables import CpuExecutable

# A train step as TensorFlow lowers one: the new weights are a copy, aliased to the old ones.
STEP = b"""
module @step_17 attributes {mhlo.input_output_alias = [{
  alias = {kind = "may_alias", parameter_index = array<i64>, parameter_number = 1 : i64},
  output_index = array<i64: 1>}]} {
  func.func @main(%x: tensor<32x64xf32>, %w: tensor<64x64xf32>)
      -> (tensor<32x64xf32>, tensor<64x64xf32>) {
    %y = stablehlo.dot %x, %w : (tensor<32x64xf32>, tensor<64x64xf32>) -> tensor<32x64xf32>
    %new = stablehlo.tanh %w : tensor<64x64xf32> loc("layer_17/Tanh")
    %copy = mhlo.copy %new : tensor<64x64xf32>
    return %y, %copy : tensor<32x64xf32>, tensor<64x64xf32>
  }
}
"""


@pytest.fixture(scope="module")
def cpu_step():
    return compile_executable(STEP, "cpu")


def test_a_cpu_executable_computes_and_leaves_its_arguments_alone(cpu_step):
    rng = np.random.default_rng(0)
    x, w = rng.random((32, 64), np.float32), rng.random((64, 64), np.float32)
    old_w = w.copy()
    y, new_w = CpuExecutable(cpu_step)(x, w)
    np.testing.assert_allclose(y, x @ old_w, rtol=1e-5)
    np.testing.assert_allclose(new_w, np.tanh(old_w), rtol=1e-5)
    np.testing.assert_array_equal(w, old_w)


@pytest.mark.parametrize(
    ("element", "values"),
    [
        ("i64", np.array([2**40 + 1, -3])),
        ("ui64", np.array([2**63 + 1, 3], np.uint64)),
        ("f64", np.array([1 + 2**-40, -3])),
        ("bf16", np.array([1.5, -3], ml_dtypes.bfloat16)),
        ("f16", np.array([1.5, -3], np.float16)),
        ("i1", np.array([True, False])),
        ("complex<f64>", np.array([1 + 2j, -3j])),
    ],
)
def test_every_dtype_crosses_exactly(element, values):
    tensor = f"tensor<2x{element}>"
    program = f"""
        func.func @main(%x: {tensor}) -> {tensor} {{
          %y = stablehlo.reverse %x, dims = [0] : {tensor}
          return %y : {tensor}
        }}"""
    (result,) = CpuExecutable(compile_executable(program.encode(), "cpu"))(values)
    np.testing.assert_array_equal(result, values[::-1], strict=True)


def test_an_executable_holds_no_names_of_its_source(cpu_step):
    assert b"step_17" not in cpu_step
    assert b"layer_17" not in cpu_step


@pytest.mark.parametrize("architecture", [75, 80, 86, 87, 89, 90, 100])
def test_a_gpu_executable_is_device_code_for_its_architecture(architecture):
    executable = compile_executable(STEP, f"cuda:sm_{architecture}")
    assert set(cuda_architectures(executable)) == {architecture}
    with pytest.raises(jax.errors.JaxRuntimeError):
        CpuExecutable(executable)


def test_a_described_card_takes_the_place_of_the_stand_in():
    stand_in = GPUS["cuda:sm_90"].target_config()
    narrow = stand_in.replace("core_count: 132", "core_count: 1")
    same, other = (
        compile_ahead(STEP, Build("cuda:sm_90", description=each.encode())).executable
        for each in (stand_in, narrow)
    )
    assert same == compile_executable(STEP, "cuda:sm_90") != other


def test_a_card_of_another_architecture_is_refused():
    build = Build("cuda:sm_90", description=GPUS["cuda:sm_80"].target_config().encode())
    with pytest.raises(CompileError, match="is cuda:sm_80, not cuda:sm_90"):
        compile_ahead(STEP, build)


def test_a_description_with_an_unknown_field_names_it():
    description = GPUS["cuda:sm_90"].target_config() + "colour: 3"
    with pytest.raises(CompileError, match=r"colour|parse"):
        compile_ahead(STEP, Build("cuda:sm_90", description=description.encode()))


@pytest.mark.parametrize("target", GPUS)
def test_a_description_reads_the_same_however_it_was_saved(target):
    clean = GPUS[target].target_config()
    saved = "\ufeff# our card\r\n" + clean.replace("\n", "\r\n") + "\r\n"
    assert read_card(saved) == read_card(clean)
    assert (read_card(clean).target, read_card(clean).name) == (target, GPUS[target].name)


@pytest.mark.parametrize("text", ["", "NVIDIA H100", 'device_description_str: "x"', " " * 70_000])
def test_other_text_is_no_description(text):
    with pytest.raises(InvalidInput, match="description"):
        read_card(text)


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_80"])
def test_the_extras_describe_the_program(target):
    compiled = compile_ahead(STEP, Build(target, extras=EXTRAS))
    extras = compiled.extras
    assert not compiled.autotuned
    assert b"tanh(" in extras["hlo"]
    assert b"fusion(" in extras["optimized_hlo"]
    assert b"fusion(" not in extras["hlo"]
    costs = json.loads(extras["costs"])
    assert (costs["flops"], costs["transcendentals"]) == (2 * 32 * 64 * 64, 64 * 64)
    assert (costs["argument_bytes"], costs["alias_bytes"]) == (4 * 96 * 64, 4 * 64 * 64)
    if target == "cpu":
        assert "ptx" not in extras
    else:
        assert b".target sm_80" in extras["ptx"]
        assert compiled.executable == compile_executable(STEP, target)


def test_a_cpu_executable_is_not_device_code(cpu_step):
    assert not is_for_cuda(cpu_step)
    assert cuda_architectures(cpu_step) == []


def test_a_fresh_process_compiles_the_same_gpu_bytes_quietly_without_tensorflow():
    program = (
        "import sys; from graphkiln.compiler.xla import compile_executable;"
        "source = sys.stdin.buffer.read(); compile_executable(source, 'cpu');"
        "sys.stdout.buffer.write(compile_executable(source, 'cuda:sm_90'));"
        "assert not {'tensorflow', 'google.protobuf'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], input=STEP, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout == compile_executable(STEP, "cuda:sm_90")


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (b"\x00garbage", "XLA cannot compile"),
        (b"", "XLA cannot compile"),
        (STEP.replace(b"tanh", b"tanned"), "stablehlo.tanned"),
        (STEP.replace(b"@main", b"@other"), "main"),
    ],
)
@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90"])
def test_a_bad_program_is_a_compile_error(program, message, target):
    with pytest.raises(CompileError, match=message):
        compile_executable(program, target)
