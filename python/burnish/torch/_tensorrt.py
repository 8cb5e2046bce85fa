"""`torch_tensorrt` and its back end, for programs that `burnish as-tensorrt` runs."""

import contextlib
import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from burnish._error import Error
from burnish.torch import _backend, _module
from burnish.torch._signature import flatten

__all__ = ["Device", "Input", "compile", "dtype", "dynamo", "logging", "runtime"]
__version__ = "2.10.0"

_RENAMED = {
    "sparse_weights": "sparse_weights",
    "workspace_size": "workspace",
    "optimization_level": "optimization_level",
    "engine_cache_dir": "cache_folder",
}
# They tune Torch-TensorRT's own lowering and builder, or ask for what burnish always does.
_WITHOUT_EFFECT = {
    "assume_dynamic_shape_support",
    "cache_built_engines",
    "debug",
    "device",
    "dynamic",
    "enable_experimental_decompositions",
    "engine_cache_size",
    "hardware_compatible",
    "immutable_weights",
    "lazy_engine_init",
    "make_refittable",
    "max_aux_streams",
    "min_block_size",
    "num_avg_timing_iters",
    "offload_module_to_cpu",
    "pass_through_build_failures",
    "reuse_cached_engines",
    "tiling_optimization_level",
    "timing_cache_path",
    "truncate_double",
    "truncate_long_and_double",
    "use_explicit_typing",
    "use_fast_partitioner",
    "use_fp32_acc",
    "use_python_runtime",
    "version_compatible",
}


class dtype(enum.Enum):
    f32 = float = float32 = torch.float32
    f16 = half = float16 = torch.float16
    bf16 = bfloat16 = torch.bfloat16
    f8 = fp8 = float8 = torch.float8_e4m3fn
    i8 = int8 = torch.int8
    i32 = int = int32 = torch.int32
    i64 = long = int64 = torch.int64
    b = bool = torch.bool


def _torch_type(given: Any) -> Any:
    return given.value if isinstance(given, dtype) else given


class Device:
    """An engine runs where the module's tensors are, so this only holds its arguments."""

    def __init__(self, name: str = "cuda:0", *, gpu_id: int | None = None, **_: Any) -> None:
        if name.startswith("dla"):
            raise Error("burnish does not use a DLA")
        self.gpu_id = int(name.partition(":")[2] or 0) if gpu_id is None else gpu_id


class Input:
    def __init__(
        self,
        shape: Sequence[int] | None = None,
        *,
        min_shape: Sequence[int] | None = None,
        opt_shape: Sequence[int] | None = None,
        max_shape: Sequence[int] | None = None,
        dtype: Any = torch.float32,
        **_: Any,
    ) -> None:
        shapes = [shape] * 3 if shape is not None else [min_shape, opt_shape, max_shape]
        if any(each is None for each in shapes):
            raise Error("an Input needs `shape`, or else min_shape, opt_shape and max_shape")
        self.shapes: Any = tuple(tuple(each or ()) for each in shapes)
        self.dtype = _torch_type(dtype)


def _own_options(given: Mapping[str, Any]) -> dict[str, Any]:
    own: dict[str, Any] = {}
    for name, value in given.items():
        if name == "enabled_precisions":
            # 8-bit types are used where the module has Q/DQ operators.
            types = set(map(_torch_type, value if isinstance(value, Iterable) else [value]))
            own |= {"fp16": torch.float16 in types, "bf16": torch.bfloat16 in types}
        elif name == "disable_tf32":
            own["tf32"] = not value
        elif name == "require_full_compilation":
            own["fallback"] = not value
        elif name in _RENAMED:
            # No workspace means no limit.
            if value is not None and (name, value) != ("workspace_size", 0):
                own[_RENAMED[name]] = value
        elif name not in _WITHOUT_EFFECT and value:
            raise Error(f"burnish has nothing for Torch-TensorRT's option {name!r}", "leave it out")
    return {"tf32": True} | own


def backend(
    module: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None, **rest: Any
) -> Callable[..., Any]:
    return _backend.backend(module, examples, options=_own_options(options or {}), **rest)


def compile(
    module: Any,
    inputs: Any = None,
    *,
    ir: str = "default",
    arg_inputs: Any = None,
    kwarg_inputs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    if ir == "torch_compile":
        return torch.compile(module, backend=backend, options=options)
    if isinstance(module, torch.export.ExportedProgram):
        module = module.module()
        for each in module.modules():
            each.training = False  # It was settled by the export, and `eval` refuses.
    else:
        module.eval()
    inputs = arg_inputs if inputs is None else inputs
    args = (
        tuple(inputs) if isinstance(inputs, list | tuple) else () if inputs is None else (inputs,)
    )
    given = args, dict(kwarg_inputs or {})
    tensors = (*module.parameters(), *module.buffers())
    usual = "cuda" if torch.cuda.is_available() else "cpu"
    device = tensors[0].device if tensors else usual
    args, kwargs = pytree.tree_map_only(
        Input, lambda each: torch.zeros(each.shapes[1], dtype=each.dtype, device=device), given
    )
    leaves, structure = flatten(args, kwargs)
    names = _module.names_of_leaves(module, structure, len(leaves))
    described = zip(names, pytree.tree_leaves(given), strict=True)
    shapes = {name: each.shapes for name, each in described if isinstance(each, Input)}
    examples = (args, kwargs) if leaves else ()
    compiled = _module.compile(module, *examples, shapes=shapes, **_own_options(options))
    return _module.without_gradients(compiled)


def _no_change(*_: Any, **__: Any) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


dynamo = SimpleNamespace(compile=compile)
# burnish replays CUDA graphs by itself, and logs through Python's logger "burnish".
runtime = SimpleNamespace(
    enable_cudagraphs=contextlib.nullcontext,
    set_cudagraphs_mode=_no_change,
    set_multi_device_safe_mode=_no_change,
)
logging = SimpleNamespace(
    **dict.fromkeys(("debug", "info", "warnings", "errors", "internal_errors"), _no_change)
)
