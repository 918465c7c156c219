"""Has an idle worker build what TensorFlow and jaxlib otherwise build during its first request."""

import gc

from graphkiln.options import Options

_FLOAT = "value { type: DT_FLOAT }"
_STEP = f"""
    signature {{
      name: "warm_up"
      input_arg {{ name: "x" type: DT_FLOAT }}
      input_arg {{ name: "w" type: DT_RESOURCE }}
      output_arg {{ name: "y" type: DT_FLOAT }}
    }}
    node_def {{ name: "read" op: "ReadVariableOp" input: "w" attr {{ key: "dtype" {_FLOAT} }} }}
    node_def {{
      name: "dot" op: "MatMul" input: ["x", "read:value:0"] attr {{ key: "T" {_FLOAT} }}
    }}
    node_def {{ name: "tanh" op: "Tanh" input: "dot:product:0" attr {{ key: "T" {_FLOAT} }} }}
    ret {{ key: "y" value: "tanh:y:0" }}
""".encode()
_OPTIONS = Options(
    input_format="function_def", policy="all", args=("float32[2,2]", "resource:float32[2,2]")
)


def warm_up() -> None:
    """Compiles a small step. It starts threads, so the fork server cannot do it for everyone."""
    from graphkiln.compiler.xla import compile_executable
    from graphkiln.rewrite import rewrite

    (program,) = rewrite(_STEP, _OPTIONS).programs
    assert program.lowered is not None
    compile_executable(program.lowered.stablehlo, "cpu")
    # Otherwise each full collection scans, and so copies, all that the fork server imported.
    gc.freeze()
