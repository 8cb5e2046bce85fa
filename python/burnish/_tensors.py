"""Arrays of NumPy and of other frameworks, to and from the library's tensors."""

import importlib
from functools import cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from burnish import _native
from burnish._error import Error

_NUMPY_NAMES = {
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
_ML_DTYPES_NAMES = {
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e4m3fnuz": "float8_e4m3fnuz",
    "f8e5m2": "float8_e5m2",
    "f8e5m2fnuz": "float8_e5m2fnuz",
    "f8e8m0": "float8_e8m0fnu",
    "f6e2m3": "float6_e2m3fn",
    "f6e3m2": "float6_e3m2fn",
    "f4e2m1": "float4_e2m1fn",
    **{f"i{bits}": f"int{bits}" for bits in (2, 4)},
    **{f"u{bits}": f"uint{bits}" for bits in (2, 4)},
}
_OWN_NAMES = {theirs: ours for ours, theirs in (_NUMPY_NAMES | _ML_DTYPES_NAMES).items()}
# The library keeps these sign-extended, and ml_dtypes does not.
_SIGNED_UNDER_ONE_BYTE = ("i2", "i4")
_NUMPY_TYPES = (np.ndarray, np.generic)

# cudaStreamLegacy. To the library, a null stream is a context's own.
DEFAULT_STREAM = 1

# DLPack's kinds of device.
_HOST_KINDS = (1, 3)
_CUDA_KIND = 2
# Any GPU can read managed memory, so its device's number is always 0.
_MANAGED_KIND = 13


class SupportsDLPack(Protocol):
    """A tensor of PyTorch, CuPy, JAX or any other framework that follows DLPack."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...


@cache
def numpy_type(name: str) -> np.dtype[Any]:
    if name in _NUMPY_NAMES:
        return np.dtype(_NUMPY_NAMES[name])
    try:
        importlib.import_module("ml_dtypes")  # It teaches NumPy these names.
        return np.dtype(_ML_DTYPES_NAMES[name])
    except (ImportError, TypeError):
        raise Error(f"NumPy has no {name} type", "pip install --upgrade ml_dtypes") from None


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    if dtype.name not in _OWN_NAMES:
        raise Error(f"burnish has no type like {dtype}", "use a boolean, integer or float type")
    return _OWN_NAMES[dtype.name]


def type_name(described: DTypeLike) -> str:
    """The library's name for a type that is given by that name, or in any way NumPy knows."""
    if isinstance(described, str):
        if described in _OWN_NAMES.values():
            return described
        if described in _OWN_NAMES:
            return _OWN_NAMES[described]
    try:
        return _name_of(np.dtype(described))
    except TypeError:
        remedy = "give a NumPy type, or a name such as f16, bf16 or i32"
        raise Error(f"{described!r} is not a type", remedy) from None


def _from_numpy(array: NDArray[Any]) -> _native.InputTensor:
    name = _name_of(array.dtype)
    if name in _SIGNED_UNDER_ONE_BYTE:
        array = array.astype(np.int8)
    elif not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return _native.InputTensor(np.asarray(array, order="C").view(f"u{array.itemsize}"), name)


def _export(tensor: SupportsDLPack, **options: int) -> _native.InputTensor:
    try:
        # Only from this version on can a tensor be read-only.
        capsule = tensor.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        capsule = tensor.__dlpack__(**options)
    return _native.InputTensor(capsule, None)


def _from_dlpack(tensor: SupportsDLPack, device: int | str, stream: int) -> _native.InputTensor:
    # PyTorch would export a view that stands for negated values without its sign.
    tensor = tensor.resolve_neg() if hasattr(tensor, "resolve_neg") else tensor
    kind, index = tensor.__dlpack_device__()
    if kind in _HOST_KINDS:
        return _export(tensor)
    if kind == _MANAGED_KIND:
        kind, index = _CUDA_KIND, device if isinstance(device, int) else index
    if kind != _CUDA_KIND or index != device:
        place = f"GPU {index}" if kind == _CUDA_KIND else "a device that burnish cannot read"
        cause = f"it is on {place}, but the engine's device is {device!r}"
        raise Error(cause, "move it to that device, or to host memory")
    # The producer makes this stream wait for whatever is still computing the tensor.
    return _export(tensor, stream=stream)


def _from_plain_values(values: object, name: str) -> _native.InputTensor:
    """Numbers and lists have no type of their own, so they take the input's if they fit it."""
    given = np.asarray(values)
    if given.dtype.kind in "biuf":
        converted = given.astype(numpy_type(name))
        if name.startswith(("f", "bf")) or np.array_equal(converted, given):
            return _from_numpy(converted)
    raise Error(f"its values are not of the type {name}", f"give an array of {numpy_type(name)}")


def to_input(value: Any, name: str, device: int | str, stream: int) -> _native.InputTensor:
    """`name` is that of the input's type; `stream` is the one that will read it."""
    try:
        if isinstance(value, _NUMPY_TYPES):
            return _from_numpy(np.asarray(value))
        if hasattr(value, "__dlpack__"):
            return _from_dlpack(value, device, stream)
        if hasattr(value, "__array__"):
            return _from_numpy(np.asarray(value))
        return _from_plain_values(value, name)
    except (BufferError, TypeError, ValueError) as error:
        raise Error(str(error), "give a NumPy array, or a tensor that DLPack can export") from error


def can_be_written(value: Any) -> bool:
    """Whether `to_input` gives the value's own memory, and that may change."""
    if isinstance(value, np.ndarray):
        plain = value.dtype.isnative and _name_of(value.dtype) not in _SIGNED_UNDER_ONE_BYTE
        return plain and value.flags.writeable and value.flags.c_contiguous
    return hasattr(value, "__dlpack__") and hasattr(value, "__setitem__")


def from_bytes(raw: NDArray[np.uint8], name: str, shape: list[int]) -> NDArray[Any]:
    if name in _SIGNED_UNDER_ONE_BYTE:
        return raw.view(np.int8).astype(numpy_type(name)).reshape(shape)
    return raw.view(numpy_type(name)).reshape(shape)
