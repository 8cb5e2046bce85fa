"""Running an engine on PyTorch's tensors, on its current stream."""

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from burnish import _native
from burnish._engine import Engine
from burnish._error import Error
from burnish.torch._checksums import Checksums
from burnish.torch._settings import Refusal
from burnish.torch._trace import Output
from burnish.torch._weights import address_of

# Only a run that is waited for can recover from an overflow of fp16, by widening the engine.
_WAITS_AFTER_AN_ERROR = 8
# A CUDA graph of the caller's uses these for as long as it lives, which we cannot know.
_captured: list[tuple[_native.Context, Checksums]] = []
# It takes a quarter of the time of `torch.empty`.
_empty_on_this_gpu = torch._C._dynamo.guards._empty_strided_cuda


@functools.lru_cache(4096)
def _strides_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(torch.empty(shape, device="meta").stride())


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@contextlib.contextmanager
def _despite_the_capture() -> Iterator[None]:
    """A capture forbids allocating and waiting, on any stream, unless the thread opts out."""
    mode = ctypes.c_int(2)  # CU_STREAM_CAPTURE_MODE_RELAXED
    _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    try:
        yield
    finally:
        _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))


@contextlib.contextmanager
def beside_the_capture(gpu: int | None) -> Iterator[None]:
    """Has PyTorch work at once, on another stream."""
    with _despite_the_capture():
        # Streams come from a pool, so the first may be the very one that is captured.
        streams = (torch.cuda.Stream(gpu) for _ in range(2))
        with torch.cuda.stream(next(s for s in streams if s != torch.cuda.current_stream(gpu))):
            yield


@dataclass(frozen=True, eq=False)
class Layout:
    """The tensors of a run, but for their addresses."""

    # The name, type and shape of each, its position among the operands, and what gives its address.
    inputs: list[tuple[str, str, tuple[int, ...], int, Callable[[Tensor], int]]]
    # The name, shape, strides and type of each.
    outputs: list[tuple[str, Any, tuple[int, ...], Any]]


class Family:
    """What serves one module or function. Any call reports the errors of them all."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.said: set[str] = set()
        # A dead reference is a member that was dropped; a runner's context has logged any error.
        self._members: list[weakref.ref[Runner | Checksums]] = []

    def add(self, member: "Runner | Checksums") -> None:
        with self.lock:
            self._members = [each for each in self._members if each()] + [weakref.ref(member)]

    def raise_earlier_error(self) -> None:
        with self.lock:
            for reference in self._members:
                if member := reference():
                    member.raise_earlier_error()


class Runner:
    def __init__(
        self,
        engine: Engine,
        positions: dict[str, int],
        outputs: Sequence[Output],
        first_weight: int,
        family: Family,
    ) -> None:
        """`positions` says which operand each input is."""
        self._first_weight = first_weight
        self.engine = engine
        self._native = engine._native
        self._gpu = engine.device if isinstance(engine.device, int) else None
        self._device = torch.device("cpu") if self._gpu is None else torch.device("cuda", self._gpu)
        self._inputs = [(each.name, each.type, positions[each.name]) for each in engine.inputs]
        self._integer_shapes = {each.name: each.shape for each in engine.inputs}
        self._outputs = outputs
        self._family = family
        # On a GPU: a context for each stream, since runs share a context's memory.
        self.queued: dict[Any, _native.Context] = {}
        self.waits_left = 1
        # Whose inputs a context holds, and where they are, if `repeat` was the last to bind any.
        self._bound: Any = None
        self._idle: list[_native.Context] = []
        if self._gpu is not None:
            family.add(self)

    def raise_earlier_error(self) -> None:
        for context in self.queued.values():
            if error := context.take_error():
                self.waits_left = _WAITS_AFTER_AN_ERROR
                raise Error(error)

    def would_queue(self, shapes: Sequence[Any]) -> bool:
        """Whether `run` would return before the work is done, outside any capture."""
        return not (
            self._gpu is None
            or self.waits_left
            or None in shapes
            or torch._C._cuda_isCurrentStreamCapturing()
        )

    def run(self, operands: Sequence[Any], shapes: Sequence[Any]) -> list[Tensor]:
        """`shapes` has each output's, or None if data decides it.

        On a GPU it only queues the run, unless that is the first, whose shapes are checked.
        """
        if self._gpu is None:
            try:
                context = self._idle.pop()
            except IndexError:
                context = self._native.create_context(True)
            outputs = self._run(context, 0, operands, shapes, waits=True)
            self._idle.append(context)
            return outputs
        stream = torch._C._cuda_getCurrentRawStream(self._gpu)
        with self._family.lock:
            context = self._context_for(stream)
            waits = self.waits_left > 0 or None in shapes
            self.waits_left -= self.waits_left > 0
            return self._run(context, stream, operands, shapes, waits)

    def layout_of(self, operands: Sequence[Any], shapes: Sequence[Any]) -> Layout | None:
        """For `repeat`. Nothing unless the GPU can read each input where it lies."""
        inputs = []
        for name, kind, position in self._inputs:
            x = operands[position]
            if type(x) is int or x.device != self._device or not x.is_contiguous() or x.is_neg():
                return None
            address = Tensor.data_ptr if position < self._first_weight else address_of
            inputs.append((name, kind, tuple(x.shape), position, address))
        outputs = zip(self._outputs, shapes, strict=True)
        return Layout(
            inputs, [(x.name, shape, _strides_of(shape), x.dtype) for x, shape in outputs]
        )

    def repeat(self, layout: Layout, operands: Sequence[Any], stream: int) -> list[Tensor]:
        """`run`, where that would queue on the current GPU, for operands that have the layout."""
        bound: list[Any] = [layout, stream]
        for _, _, _, position, address in layout.inputs:
            bound.append(address(operands[position]))
        outputs = []
        with self._family.lock:
            context = self._context_for(stream)
            if bound != self._bound:
                self._bound = None
                for (name, kind, shape, _, _), at in zip(layout.inputs, bound[2:], strict=True):
                    context.set_input(name, _native.InputTensor(at, kind, shape, False))
                self._bound = bound
            for name, shape, strides, dtype in layout.outputs:
                tensor = _empty_on_this_gpu(shape, strides, dtype)
                context.set_output(name, tensor.data_ptr(), tensor.nbytes)
                outputs.append(tensor)
            context.enqueue(stream)
        return outputs

    def _context_for(self, stream: int) -> _native.Context:
        if stream not in self.queued:
            self.queued[stream] = self._native.create_context(True)
        return self.queued[stream]

    def take_back(self, operands: Sequence[Any], shapes: Sequence[Any]) -> None:
        """Drops any error of the run just queued, whose weights were old, but not an earlier run's.

        Only running it again can tell the two apart.
        """
        stream = torch.cuda.current_stream(self._gpu)
        stream.synchronize()
        with self._family.lock:
            context = self.queued[stream.cuda_stream]
            if error := context.take_error():
                try:
                    self._run(context, stream.cuda_stream, operands, shapes, waits=True)
                except Error:
                    return
                raise Error(error)

    def capture(
        self, operands: Sequence[Any], shapes: Sequence[Any], checksums: Checksums
    ) -> list[Tensor]:
        """With a context of its own, so that no later call disturbs the graph's memory."""
        if None in shapes:
            raise Error("a CUDA graph cannot hold a call whose results' sizes depend on data")
        for name, _, position in self._inputs:
            if not getattr(operands[position], "is_cuda", False):
                cause = f"a CUDA graph cannot hold a call whose input {name!r} is in host memory"
                raise Error(cause, "make it a tensor on the GPU")
        stream = torch._C._cuda_getCurrentRawStream(self._gpu)
        with self._family.lock, _despite_the_capture():
            context = self._native.create_context(True)
            _captured.append((context, checksums))
            self.queued["captured", len(_captured)] = context
            checksums.before_run(stream)
            outputs = self._run(context, stream, operands, shapes, waits=False)
            checksums.after_run(stream, outputs, was_idle=False)
            return outputs

    def _run(
        self,
        context: _native.Context,
        stream: int,
        operands: Sequence[Any],
        shapes: Sequence[Any],
        waits: bool,
    ) -> list[Tensor]:
        held, self._bound = [], None
        for name, kind, position in self._inputs:
            tensor = operands[position]
            if type(tensor) is int:
                shape = self._integer_shapes[name]
                tensor = torch.full(shape, tensor, dtype=torch.int64, device="cpu")
            elif not tensor.is_contiguous() or tensor.is_neg():
                tensor = tensor.resolve_neg().contiguous()
            elif self._gpu is not None and tensor.is_cpu:
                # Pinned memory would be read later, when the caller may have changed it.
                tensor = tensor.clone()
            held.append(tensor)
            address = tensor.data_ptr() if position < self._first_weight else address_of(tensor)
            bound = _native.InputTensor(address, kind, tensor.shape, tensor.is_cpu)
            context.set_input(name, bound)
        outputs: list[Any] = []
        is_current = self._gpu is not None and torch._C._cuda_getDevice() == self._gpu
        for output, shape in zip(self._outputs, shapes, strict=True):
            if shape is None:
                outputs.append(None)
                continue
            if is_current:
                tensor = _empty_on_this_gpu(shape, _strides_of(shape), output.dtype)
            else:
                tensor = torch.empty(shape, dtype=output.dtype, device=self._device)
            context.set_output(output.name, tensor.data_ptr(), tensor.nbytes)
            outputs.append(tensor)
        if not waits:
            context.enqueue(stream)
            return outputs
        context.run_on(stream)
        return [
            self._finished(context, output, tensor)
            for output, tensor in zip(self._outputs, outputs, strict=True)
        ]

    def _finished(self, context: _native.Context, output: Output, tensor: Tensor | None) -> Tensor:
        shape = tuple(context.output_shape(output.name))
        if tensor is None and 0 in shape:
            return torch.empty(shape, dtype=output.dtype, device=self._device)
        if tensor is None:
            return torch.from_dlpack(context.keep_tensor(output.name, self._native)).clone()
        if shape != tensor.shape:
            raise Refusal(
                f"its export gives the shape {shape} for a result of {tuple(tensor.shape)}"
            )
        return tensor
