"""safetensors' dtypes, and how the frameworks name and pack them."""

from typing import Any

# The name that NumPy, ml_dtypes, JAX and torch share, by safetensors' name.
NAMES = {
    "BOOL": "bool",
    "U8": "uint8",
    "U16": "uint16",
    "U32": "uint32",
    "U64": "uint64",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F4": "float4_e2m1fn",
}
# torch's F4 has two values in each element, so its last dimension is half the stored one.
TORCH_F4 = "float4_e2m1fn_x2"
STORED = {name: stored for stored, name in NAMES.items()} | {TORCH_F4: "F4"}
# The bits per value of the dtypes that are packed in a file. NumPy gives each value a byte.
PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}


def numpy_dtype(stored: str) -> Any:
    import numpy

    name = NAMES[stored]
    if hasattr(numpy, name) or name == "bool":
        return numpy.dtype(name)
    import ml_dtypes

    return numpy.dtype(getattr(ml_dtypes, name))


def pack(array: Any, bits: int) -> Any:
    """Pack values of fewer than 8 bits, with the first value in the lowest bits."""
    import numpy

    column = array.reshape(-1, 1).view("uint8")
    return numpy.packbits(
        numpy.unpackbits(column, axis=1, count=bits, bitorder="little"), bitorder="little"
    )


def unpack(packed: Any, stored: str, shape: list[int]) -> Any:
    import numpy

    rows = numpy.unpackbits(packed, bitorder="little").reshape(-1, PACKED_BITS[stored])
    return numpy.packbits(rows, axis=1, bitorder="little").view(numpy_dtype(stored)).reshape(shape)
