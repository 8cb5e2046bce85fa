import os
import threading
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from burnish import _checkpoints, _native, _tensors
from burnish._error import Error
from burnish._files import check_spares
from burnish._tensors import SupportsDLPack

Device = int | Literal["cpu", "reference"]
Inputs = Mapping[str, ArrayLike | SupportsDLPack]
Path = str | os.PathLike[str]
_NOTHING: Mapping[str, str] = MappingProxyType({})
_Result = TypeVar("_Result")
_exchanged = _native.InputTensor.exchanged


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. -1 is a size that varies in `shape`, and has no bound in `max_shape`.

    The shapes are those of arrays in its `format`. If it has a `scale`, it is int8, and the model's
    values are its elements times that.
    """

    name: str
    type: str
    shape: tuple[int, ...]
    min_shape: tuple[int, ...]
    opt_shape: tuple[int, ...]
    max_shape: tuple[int, ...]
    format: str = "chw"
    scale: float | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return _tensors.numpy_type(self.type)


@dataclass(frozen=True)
class LayerInfo:
    """`name` lists the ONNX nodes that the layer computes."""

    name: str
    tactic: str


@dataclass(frozen=True)
class WeightInfo:
    """What `Engine.refit` can replace.

    A "copy" is an Identity of another weight, and follows it until it is given values of its own.
    `save` can leave out those that are `strippable`, which are then `missing` until a refit.
    """

    name: str
    type: str
    shape: tuple[int, ...]
    kind: Literal["initializer", "constant", "copy"]
    strippable: bool
    missing: bool

    @property
    def dtype(self) -> np.dtype[Any]:
        return _tensors.numpy_type(self.type)


def encode_path(path: Path | bytes) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise Error("the path holds a null byte", "give the path of a file")
    return encoded


def encode_source(source: Path | bytes | ModelProto) -> tuple[bytes, bool]:
    """A file's contents or its path, and whether it is the path."""
    if hasattr(source, "SerializeToString"):
        return source.SerializeToString(), False
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), False
    return encode_path(source), True


def describe(tensors: list[tuple[Any, ...]]) -> tuple[TensorInfo, ...]:
    return tuple(
        TensorInfo(
            name, kind, tuple(shape), tuple(low), tuple(opt), tuple(high), order, scale or None
        )
        for name, kind, shape, low, opt, high, order, scale in tensors
    )


def fits(shape: Sequence[int], info: TensorInfo) -> bool:
    return len(shape) == len(info.shape) and all(
        least <= size and (most < 0 or size <= most)
        for size, least, most in zip(shape, info.min_shape, info.max_shape, strict=True)
    )


def _check_of(stop: threading.Event | None) -> Callable[[], None] | None:
    if stop is None:
        return None

    def check() -> None:
        if stop.is_set():
            raise Error("the run was stopped, since its `stop` event is set")

    check()
    return check


class Engine:
    """A compiled model, from `build` or `load`. Any number of threads may run it at once."""

    __module__ = "burnish"

    def __init__(self, native: _native.Engine, calibration_cache: Path | None = None) -> None:
        self._native = native
        self._spared = [os.path.realpath(calibration_cache)] if calibration_cache else []
        self._device = native.device()
        self._gpu = self._device if isinstance(self._device, int) else None
        self._profiles = tuple(describe(native.inputs(i)) for i in range(native.profile_count()))
        self._inputs = self._profiles[0]
        self._outputs = describe(native.outputs())
        self._input_names = {info.name for info in self._inputs}
        self._input_types = {info.name: info.type for info in self._inputs}
        self._output_types = {info.name: info.type for info in self._outputs}
        self._idle_contexts: list[_native.Context] = []

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._inputs

    @property
    def profiles(self) -> tuple[tuple[TensorInfo, ...], ...]:
        """`inputs`, with the ranges of each profile. A run takes the first that fits."""
        return self._profiles

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._outputs

    @property
    def device(self) -> Device:
        return self._device

    @property
    def layers(self) -> tuple[LayerInfo, ...]:
        return tuple(LayerInfo(*layer) for layer in self._native.layers())

    @property
    def overflowed_nodes(self) -> tuple[str, ...]:
        """The nodes in which fp16 has overflowed so far, and which were therefore widened."""
        return tuple(self._native.overflowed_nodes())

    @property
    def arena_bytes(self) -> int:
        """The memory that each simultaneous run holds for intermediate values."""
        return self._native.arena_bytes()

    @property
    def weights(self) -> dict[str, WeightInfo]:
        return {each[0]: WeightInfo(*each) for each in _native.list_weights(self._native)}

    def read_weight(self, name: str) -> NDArray[Any]:
        """A copy of its values, as the model has them."""
        return _tensors.from_bytes(*_native.read_weight(self._native, name)).copy()

    def refit(
        self,
        weights: Inputs | Path | bytes | ModelProto,
        *,
        calibration_cache: Path | None = None,
        progress: Callable[[str, int, int], None] | None = None,
    ) -> None:
        """Makes the engine what a build with other weights would give, without tuning it again.

        After an Error it is as it was. Other threads may be running it: each run has all of the
        old weights, or all of the new.

        Args:
            weights: Tensors by name, on the host or the engine's device; those left out stay. Or
                an ONNX model with the same layers, as for `build`. Or the path of a checkpoint:
                safetensors, .npz, .pt or .pth.
            calibration_cache: The int8 scales for the new weights, if the engine has scales.
            progress: As for `build`.
        """
        scales = None
        if calibration_cache is not None:
            scales = _native.read_calibration_cache(encode_path(calibration_cache))
        sources = [calibration_cache] if calibration_cache else []
        if isinstance(weights, Mapping):
            _native.refit(self._native, self._weight_tensors(weights), scales, progress)
        else:
            source, is_path = encode_source(weights)
            named = _checkpoints.read(source) if is_path else None
            if named is None:
                _native.refit_from_file(self._native, source, is_path, scales, progress)
            else:
                _native.refit(self._native, self._weight_tensors(named), scales, progress)
                sources.append(os.fsdecode(source))
        self._spared += map(os.path.realpath, sources)
        # They would hold the old weights until their next run.
        self._idle_contexts.clear()

    def save(self, path: Path, *, strip_weights: bool = False) -> None:
        """Replaces `path` atomically, creating missing folders. It refuses the engine's sources.

        With `strip_weights`, the file is small, and must be refitted after loading.
        """
        check_spares(encode_path(path), self._spared, "the calibration cache or a checkpoint")
        if strip_weights:
            names = [name for name, info in self.weights.items() if info.strippable]
            _native.save_stripped(self._native, encode_path(path), names)
        else:
            self._native.save(encode_path(path))

    def serialize(self) -> bytes:
        """What `save` would write."""
        return self._native.serialize()

    def run(
        self,
        inputs: Inputs,
        *,
        stop: threading.Event | None = None,
        in_place: Mapping[str, str] = _NOTHING,
    ) -> dict[str, NDArray[Any]]:
        """Runs once, and returns the outputs as NumPy arrays, in the graph's order.

        Another thread may set `stop`, and the run then ends with an Error.

        `in_place` maps outputs to the inputs that they replace, such as a decoder's caches. They
        are written into those inputs' memory, and are not returned.
        """
        return self._with_bound(inputs, in_place, self._run_to_host, _check_of(stop), in_place)

    def run_dlpack(
        self,
        inputs: Inputs,
        *,
        stop: threading.Event | None = None,
        in_place: Mapping[str, str] = _NOTHING,
    ) -> dict[str, SupportsDLPack]:
        """Like `run`, but the finished outputs stay on the engine's device, for `from_dlpack`."""
        return self._with_bound(inputs, in_place, self._run_on_device, _check_of(stop), in_place)

    def profile(self, inputs: Inputs) -> list[float]:
        """Runs once with each layer timed. Returns milliseconds, in the order of `layers`."""
        return self._with_bound(inputs, _NOTHING, _native.Context.profile)

    def __repr__(self) -> str:
        def show(tensors: tuple[TensorInfo, ...]) -> str:
            return ", ".join(f"{info.name}: {info.type}{list(info.shape)}" for info in tensors)

        signature = f"({show(self._inputs)}) -> ({show(self._outputs)})"
        return f"<burnish.Engine {signature} on device {self._device!r}>"

    def _check_names(self, inputs: Inputs) -> None:
        is_mapping = type(inputs) is dict or isinstance(inputs, Mapping)
        if is_mapping and inputs.keys() == self._input_names:
            return
        remedy = "give a dict of " + ", ".join(repr(info.name) for info in self._inputs)
        if not is_mapping:
            raise Error(f"the inputs are a {type(inputs).__name__}, not a mapping", remedy)
        unknown = [name for name in inputs if name not in self._input_names]
        missing = [info.name for info in self._inputs if info.name not in inputs]
        causes = [f"the engine has no input named {name!r}" for name in unknown]
        causes += [f"input {name!r} was not given" for name in missing]
        raise Error("; ".join(causes), remedy)

    def _with_bound(
        self,
        inputs: Inputs,
        in_place: Mapping[str, str],
        work: Callable[..., _Result],
        *arguments: Any,
    ) -> _Result:
        """Gives `work` a context that no other thread is using, with `inputs` bound and alive."""
        self._check_names(inputs)
        try:
            context = self._idle_contexts.pop()
        except IndexError:
            context = self._native.create_context(True)
        try:
            tensors = {}
            for info in self._inputs:
                value = inputs[info.name]
                tensor = _exchanged(value, self._gpu)
                tensors[info.name] = tensor or self._convert(value, info, context.stream())
            if len(self._profiles) > 1:
                context.use_profile(self._profile_for([each.shape() for each in tensors.values()]))
            for name, tensor in tensors.items():
                context.set_input(name, tensor)
            for output, name in in_place.items():
                self._replace(context, output, name, inputs.get(name), tensors.get(name))
            return work(context, *arguments)
        finally:
            for output in in_place:
                if output in self._output_types:
                    context.set_output(output, 0, 0)
            self._idle_contexts.append(context)

    def _replace(
        self,
        context: _native.Context,
        output: str,
        name: str,
        value: Any,
        tensor: _native.InputTensor | None,
    ) -> None:
        subject, shape = (
            f"output {output!r} cannot replace input {name!r}",
            context.expected_shape(output),
        )
        if tensor is None:
            raise Error("the engine has no such input", "name one of `inputs`", subject)
        if tensor.is_copy() or not _tensors.can_be_written(value):
            remedy = "give a writable, row-major array or tensor"
            raise Error("its memory cannot be written", remedy, subject)
        if (self._output_types[output], shape) != (self._input_types[name], tensor.shape()):
            remedy = "let the run return that output"
            raise Error("they may differ in shape or type", remedy, subject)
        context.set_output_over(output, tensor)

    def _run_to_host(
        self, context: _native.Context, check: Callable[[], None] | None, left_out: Container[str]
    ) -> dict[str, NDArray[Any]]:
        context.run(check, True)
        return {
            info.name: _tensors.from_bytes(
                context.keep_bytes(info.name), info.type, context.output_shape(info.name)
            )
            for info in self._outputs
            if info.name not in left_out
        }

    def _run_on_device(
        self, context: _native.Context, check: Callable[[], None] | None, left_out: Container[str]
    ) -> dict[str, SupportsDLPack]:
        context.run(check, False)
        return {
            info.name: context.keep_tensor(info.name, self._native)
            for info in self._outputs
            if info.name not in left_out
        }

    def _batch(self, inputs: Inputs, stream: int) -> dict[str, _native.InputTensor]:
        self._check_names(inputs)
        return {info.name: self._convert(inputs[info.name], info, stream) for info in self._inputs}

    def _profile_for(self, shapes: list[list[int]]) -> int:
        for number, profile in enumerate(self._profiles):
            if all(map(fits, shapes, profile)):
                return number
        given = ", ".join(
            f"{info.name!r} {shape}" for info, shape in zip(self._inputs, shapes, strict=True)
        )
        cause = f"the shapes {given} lie within none of the engine's {len(self._profiles)} profiles"
        raise Error(cause, "give shapes within one of `profiles`, or build again with another")

    def _convert(self, value: Any, info: TensorInfo, stream: int) -> _native.InputTensor:
        try:
            return _tensors.to_input(value, info.type, self._device, stream)
        except Error as error:
            subject = f"input {info.name!r} cannot be used"
            raise Error(error.cause, error.remedy, subject) from error.__cause__

    def _weight_tensors(self, weights: Inputs) -> dict[str, _native.InputTensor]:
        known, tensors = self.weights, {}
        for name, value in weights.items():
            # The library reports a name that it does not know.
            kind = known[name].type if name in known else "f32"
            try:
                if not isinstance(name, str):
                    raise Error("its name is not a string", "give a dict of tensors by name")
                plain = value.detach() if hasattr(value, "detach") else value
                tensors[name] = _tensors.to_input(
                    plain, kind, self._device, _tensors.DEFAULT_STREAM
                )
            except Error as error:
                subject = f"the weight {name!r} cannot be used"
                raise Error(error.cause, error.remedy, subject) from error.__cause__
        return tensors
