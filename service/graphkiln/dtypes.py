"""TensorFlow's DataType numbers and their names."""

FLOAT32, FLOAT64, INT32, UINT8, INT16, INT8, STRING, COMPLEX64, INT64, BOOL = range(1, 11)
BFLOAT16, UINT16, COMPLEX128, FLOAT16 = 14, 17, 18, 19
RESOURCE, VARIANT, UINT32, UINT64 = range(20, 24)
UNKNOWN = 0

_REF_OFFSET = 100

NAMES = dict(
    enumerate(
        (
            *("unknown", "float32", "float64", "int32", "uint8", "int16", "int8", "string"),
            *("complex64", "int64", "bool", "qint8", "quint8", "qint32", "bfloat16", "qint16"),
            *("quint16", "uint16", "complex128", "float16", "resource", "variant", "uint32"),
            *("uint64", "float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3b11fnuz"),
            *("float8_e5m2fnuz", "int4", "uint4", "int2", "uint2"),
        )
    )
)
BY_NAME = {name: number for number, name in NAMES.items() if number != UNKNOWN}

FLOATS = frozenset({FLOAT16, BFLOAT16, FLOAT32, FLOAT64})
COMPLEX = frozenset({COMPLEX64, COMPLEX128})
INEXACT = FLOATS | COMPLEX
INTEGERS = frozenset({INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64})
NUMERIC = FLOATS | COMPLEX | INTEGERS | {BOOL}
"""The types that can cross a cluster's edge by value."""


def is_ref(dtype: int) -> bool:
    return dtype > _REF_OFFSET


def as_ref(dtype: int) -> int:
    return base(dtype) + _REF_OFFSET


def base(dtype: int) -> int:
    return dtype - _REF_OFFSET if dtype > _REF_OFFSET else dtype


def name(dtype: int) -> str:
    return NAMES.get(base(dtype), f"dtype{base(dtype)}") + ("_ref" if is_ref(dtype) else "")
