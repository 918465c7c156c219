"""The stages of a function's IR. Each is text, or bytes with `_serialized` after its name."""

TF_MLIR = ("tf_mlir", "tf_mlir_serialized")
FROM_STABLEHLO = ("stablehlo_serialized", "hlo", "hlo_serialized")
OPTIMIZED = ("optimized_hlo", "optimized_hlo_serialized")
"""Only these compile, and only these depend on the target's machine."""
STAGES = (*TF_MLIR, "stablehlo", *FROM_STABLEHLO, *OPTIMIZED)
