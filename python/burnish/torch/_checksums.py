"""Noticing the writes that PyTorch never sees, as by a CUDA graph or through a raw pointer.

Only reading the weights can tell. On a GPU that is done beside each run.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from burnish import _native
from burnish._error import Error
from burnish.torch._weights import Held, Snapshot, address_of, read, watch_places


def _as_it_lies(tensor: Tensor, snapshot: Snapshot) -> NDArray[np.uint8]:
    """The memory from the tensor's first element to its last, with the snapshot's values."""
    if tensor.is_contiguous():
        return snapshot.data
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    span = 1 + sum((size - 1) * stride for size, stride in steps)
    memory = read(tensor.detach().as_strided((span,), (1,)))
    shape = *tensor.shape, tensor.itemsize
    strides = *(stride * tensor.itemsize for stride in tensor.stride()), 1
    np.lib.stride_tricks.as_strided(memory, shape, strides)[...] = snapshot.data.reshape(shape)
    return memory


def _by_place(held: Sequence[Held]) -> dict[Any, Held]:
    return {(address_of(x), x.stride(), taken): (x.detach(), taken) for x, taken in held}


class Checksums:
    """`are_in_place` must first show that the tensors' memory can still be read."""

    def __init__(self, held: Sequence[Held], gpu: int | None) -> None:
        self._gpu, self._held = gpu, _by_place(held)
        stretches = [
            (address_of(tensor), tensor.is_cpu, _as_it_lies(tensor, taken))
            for tensor, taken in self._held.values()
            if tensor.is_cpu or tensor.device.index == gpu
        ]
        self._native = _native.MemoryCheck(stretches, gpu)
        self.are_in_place = watch_places([tensor for tensor, _ in self._held.values()])
        self.before_run = self._native.before_run
        self.have_failed = False

    def serve_for(self, held: Sequence[Held]) -> bool:
        is_usable = not self.have_failed and self.are_in_place()
        return is_usable and self._held.keys() == _by_place(held).keys()

    def after_run(self, stream: int, outputs: Sequence[Tensor], was_idle: bool) -> bool:
        """If the GPU is too far behind to tell now, a change will spoil the outputs."""
        spans = [] if was_idle else [(each.data_ptr(), each.nbytes) for each in outputs]
        return self._native.is_unchanged() and self._native.after_run(stream, spans, was_idle)

    def hold(self, is_capturing: bool) -> bool:
        """Waits for the GPU, where it may."""
        if not self.are_in_place():
            self.have_failed = True
            return False
        if self._gpu is not None and not is_capturing:
            stream = torch.cuda.current_stream(self._gpu)
            stream.synchronize()
            self.before_run(stream.cuda_stream)
            self._native.after_run(stream.cuda_stream, [], True)
        self.have_failed |= not self._native.is_unchanged()
        return not self.have_failed

    def raise_earlier_error(self) -> None:
        if self._native.take_spoiled():
            raise Error(
                "a weight had been written since the engine copied it, so the results are NaN",
                "make the call again, or capture it again",
                "a call that was queued earlier, or replayed from a CUDA graph, has failed",
            )
