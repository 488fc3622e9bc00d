"""NumPy's types and views, for regions, arrays and segments."""

from typing import Any

import numpy as np
import numpy.typing as npt

from ._native import Memory

DTypeLike = Any
"""A name such as "float32", or a type of NumPy or torch."""

Array = npt.NDArray[Any]


def dtype_name(dtype: DTypeLike) -> str:
    """The name under which a buffer of this type travels."""
    name = str(dtype).removeprefix("torch.")
    if name == "bfloat16":
        return name
    resolved = np.dtype(name if str(dtype).startswith("torch.") else dtype)
    if resolved.kind not in "biufc" and resolved.name != "bfloat16":
        raise TypeError(f"the dtype must be a number or bool, not {resolved}")
    if not resolved.isnative:
        raise ValueError(f"the byte order of {resolved.str} is not this machine's")
    return resolved.name


def item_size(name: str) -> int:
    return 2 if name == "bfloat16" else np.dtype(name).itemsize


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        try:
            import ml_dtypes
        except ImportError:
            raise TypeError("NumPy has bfloat16 only with the package ml_dtypes; DLPack needs none") from None
        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name)


def view(memory: Memory, name: str) -> Array:
    return np.frombuffer(memoryview(memory), numpy_dtype(name))


def is_plain(value: object) -> bool:
    """Whether `value` has no dtype of its own."""
    return isinstance(value, bool | int | float | complex | list | tuple | range) and not isinstance(value, np.generic)


def convert_plain(value: Any, name: str) -> Array:
    """Python's numbers as an array. They are refused if that would cut off a fraction or overflow."""
    dtype = numpy_dtype(name)
    found = np.asarray(value)
    if found.size and found.dtype.kind not in {"b": "biu", "i": "biu", "u": "biu", "c": "biufc"}.get(
        dtype.kind, "biuf"
    ):
        raise TypeError(f"{found.dtype} values do not fit {name}")
    check_range(found, dtype)
    return found.astype(dtype)


def check_range(values: Array, dtype: np.dtype[Any]) -> None:
    """NumPy would wrap integers that are too large."""
    if values.size and values.dtype.kind in "iu" and dtype.kind in "iu" and not np.can_cast(values.dtype, dtype):
        for extreme in (int(values.min()), int(values.max())):
            if not np.iinfo(dtype).min <= extreme <= np.iinfo(dtype).max:
                raise OverflowError(f"{extreme} does not fit {dtype}")
