"""Copies of weights for engines, and noticing when the originals change.

A tensor's version does not count writes through `.data`, by batch norm, or in inference mode. So a
storage is marked copy-on-write instead, with no copy kept. PyTorch removes that mark, and moves
nothing, whenever it gives out a pointer that could write there. Only then are values compared.
A write through a pointer that it gave out earlier is for `_checksums` to find.
"""

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from burnish import _native

_is_marked = torch._C._is_cow_tensor
# How many marks have been set. One watcher's new mark must not hide a write from another.
_marks = 0
_MOST_AXES_IN_A_HEADER = 5


@dataclass(eq=False)
class Snapshot:
    """A tensor's values, in host memory. They never change, so engines can share them."""

    data: NDArray[np.uint8]


Held = tuple[Tensor, Snapshot]
# For each storage: the snapshots taken since its mark was set, by the view that they are of.
_taken: "weakref.WeakKeyDictionary[Any, weakref.WeakValueDictionary[Any, Snapshot]]"
_taken = weakref.WeakKeyDictionary()


def address_of(tensor: Tensor) -> int:
    """`data_ptr` would remove the mark."""
    return int(torch._C._data_address(tensor) + tensor.storage_offset() * tensor.itemsize)


def read(tensor: Tensor) -> NDArray[np.uint8]:
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
    data: NDArray[np.uint8] = copy.reshape(-1).view(torch.uint8).numpy()
    return data


def snapshot(tensor: Tensor, earlier: Snapshot | None = None) -> Snapshot | None:
    """`earlier` if it has the same values. Nothing if a write could go unnoticed."""
    global _marks
    storage = tensor.untyped_storage()
    # That is memory which NumPy or another process can reach.
    is_shared = not storage.resizable() or (tensor.is_cpu and storage.is_shared())
    if is_shared or tensor.numel() == 0 or tensor.is_neg():
        return None
    if not _is_marked(tensor) or storage not in _taken:
        _taken[storage] = weakref.WeakValueDictionary()
        _marks += 1
    view = tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
    snapshots = _taken[storage]
    taken = snapshots.get(view) or Snapshot(read(tensor))
    if earlier is not None and (taken is earlier or np.array_equal(taken.data, earlier.data)):
        taken = earlier
    snapshots[view] = taken
    try:
        tensor.detach()._lazy_clone()
    except RuntimeError:  # Its allocator is not one of PyTorch's own.
        return None
    return taken


def forget_snapshots() -> None:
    """Has every weight compared on its next use."""
    global _marks
    _taken.clear()
    _marks += 1


def move_out_of_files(tensors: Sequence[Tensor]) -> None:
    """A checkpoint that was mapped, as safetensors does it, cannot be marked until it is copied."""
    foreign = [each for each in tensors if each.is_cpu and not each.untyped_storage().resizable()]
    if not foreign:
        return
    lines = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
    spans = [line[0].split("-") for line in lines if line[1].endswith("p") and line[4] != "0"]
    mapped = [range(int(start, 16), int(end, 16)) for start, end in spans]
    for tensor in foreign:
        if tensor._base is None and any(tensor.data_ptr() in span for span in mapped):
            with torch.inference_mode(tensor.is_inference()):
                tensor.data = tensor.data.clone()


def _watch_headers(tensors: list[Tensor]) -> _native.MemoryWatch:
    """Copies the bytes in which PyTorch says where each tensor's values are, and marks them."""
    counts = object.__basicsize__
    stretches = []
    for tensor in tensors:
        # The pointer to its TensorImpl; that, from its storage to its type; the storage's pointer.
        stretches += [(id(tensor) + counts, 8), (tensor._cdata + 16, 160)]
        stretches += [(tensor.untyped_storage()._cdata + 16, 32)]
    return _native.MemoryWatch(tensors, stretches)


@functools.cache
def headers_tell_all() -> bool:
    """PyTorch does not promise their layout, so each kind of change is tried once."""

    def pointing_at(choose: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Any, Any], None]:
        return lambda tensor, rows: setattr(tensor, "data", choose(tensor.data, rows))

    def is_noticed(change: Callable[[Any, Any], object]) -> bool:
        rows = torch.zeros(2, 2, 2, dtype=torch.float32, device="cpu")
        tensor = rows[0].detach()
        rows._lazy_clone()
        watch = _watch_headers([tensor])
        change(tensor, rows)
        return not watch.is_unchanged([tensor])

    changes = (
        lambda _, rows: rows.add_(1),
        lambda tensor, rows: torch.utils.swap_tensors(tensor, rows[1].detach()),
        pointing_at(lambda data, _: torch.ones_like(data)),
        pointing_at(lambda _, rows: rows[1]),
        pointing_at(lambda data, _: data.t()),
        pointing_at(lambda data, _: data[:1]),
        pointing_at(lambda data, _: data.view(torch.int32)),
    )
    return all(map(is_noticed, changes))


def watch_places(tensors: Sequence[Tensor]) -> Callable[[], bool]:
    """Whether their storages' memory is still where it is now. Resizing one frees it.

    The caller must keep the tensors, and point none of them at another storage.
    """
    fields = [tensor.untyped_storage()._cdata + 16 for tensor in tensors]
    places = list(map(torch._C._data_address, tensors))
    if places != [ctypes.c_size_t.from_address(field).value for field in fields]:
        return lambda: places == list(map(torch._C._data_address, tensors))
    watch = _native.MemoryWatch([], [(field, 8) for field in fields])
    return functools.partial(watch.is_unchanged, [])


class Watch:
    """Tells quickly that some tensors still have the values of their snapshots.

    Asking PyTorch takes half a microsecond for each, so it is asked only if a header has changed.
    """

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        # `.data` can be pointed at other memory, which may have a mark too.
        self._views = [tensor.detach() for tensor in tensors]
        self._marks = _marks
        self._headers: _native.MemoryWatch | None = None
        self._trusts_headers = headers_tell_all() and all(
            tensor.ndim <= _MOST_AXES_IN_A_HEADER for tensor in tensors
        )

    def is_undisturbed(self, tensors: list[Tensor]) -> bool:
        if self._marks != _marks:
            return False
        if self._headers is not None and self._headers.is_unchanged(tensors):
            return True
        headers = _watch_headers(tensors) if self._trusts_headers else None
        for tensor, view in zip(tensors, self._views, strict=True):
            if not (_is_marked(tensor) and tensor.dtype == view.dtype and tensor.is_set_to(view)):
                return False
        self._headers = headers
        return True
