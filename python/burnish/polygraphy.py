"""The extension of `polygraphy run`: it adds a `--burnish` runner, and restores `--workspace`.

Polygraphy finds it by an entry point. The runner needs neither `tensorrt` nor CUDA's runtime.
"""

import argparse
import contextlib
import logging
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from polygraphy.backend.base import BaseRunner
from polygraphy.common import TensorMetadata
from polygraphy.logger import G_LOGGER
from polygraphy.tools import args as groups
from polygraphy.tools.args import util as args_util
from polygraphy.tools.args.base import BaseRunnerArgs
from polygraphy.tools.script import inline, make_invocable, safe

import burnish
from burnish import _native
from burnish._engine import encode_path

__all__ = ["BurnishRunner"]

# They choose something that the runner would otherwise pass over in silence.
_ONLY_FOR_TRT = (
    "all_tensor_dtypes",
    "all_tensor_formats",
    "calibration_base_class",
    "layer_precisions",
    "tensor_dtypes",
    "tensor_formats",
    "trt_config_script",
    "trt_config_postprocess_script",
    "trt_exclude_outputs",
    "trt_network_postprocess_script",
    "trt_outputs_by_type",
    "use_dla",
)


class _ToPolygraphy(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        levels = {
            logging.ERROR: G_LOGGER.error,
            logging.WARNING: G_LOGGER.warning,
            logging.INFO: G_LOGGER.verbose,
        }
        levels.get(record.levelno, G_LOGGER.extra_verbose)(f"[burnish] {record.getMessage()}")


_LOGGER = logging.Logger("burnish.polygraphy")
_LOGGER.addHandler(_ToPolygraphy())


def _all_tensors(path: str) -> list[str]:
    nodes = _native.read_nodes(encode_path(path))
    kept = (outputs for kind, outputs in nodes if kind != "Constant")
    return [name for outputs in kept for name in outputs if name]


class BurnishRunner(BaseRunner):
    """Builds an ONNX model with `burnish.build`'s options, or loads an engine, and runs it."""

    def __init__(
        self,
        path: str,
        is_engine: bool = False,
        plugins: Sequence[str] = (),
        save_engine: str | None = None,
        all_outputs: bool = False,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name=name, prefix="burnish-runner")
        self._path = path
        self._is_engine = is_engine
        self._plugins = plugins
        self._save_engine = save_engine
        self._all_outputs = all_outputs
        self._options = options

    def _open(self) -> burnish.Engine:
        for library in self._plugins:
            burnish.load_plugins(library)
        if self._is_engine:
            return burnish.load(self._path, device=self._options.get("device"), logger=_LOGGER)
        chosen = {"outputs": _all_tensors(self._path)} if self._all_outputs else {}
        return burnish.build(self._path, **{"logger": _LOGGER, **self._options, **chosen})

    def activate_impl(self) -> None:
        try:
            self.engine = self._open()
            if self._save_engine:
                self.engine.save(self._save_engine)
        except burnish.Error as error:
            G_LOGGER.critical(f"[burnish] {error}")

    def get_input_metadata_impl(self) -> TensorMetadata:
        metadata = TensorMetadata()
        for info in self.engine.inputs:
            metadata.add(info.name, info.dtype, info.shape)
        return metadata

    def infer_impl(self, feed_dict: Mapping[str, Any]) -> OrderedDict[str, Any]:
        start = time.perf_counter()
        try:
            outputs = self.engine.run(feed_dict)
        except burnish.Error as error:
            G_LOGGER.critical(f"[burnish] {error}")
        self.inference_time = time.perf_counter() - start
        return OrderedDict(outputs)

    def deactivate_impl(self) -> None:
        del self.engine


class BurnishRunnerArgs(BaseRunnerArgs):
    """burnish Inference: running inference with burnish, which takes TensorRT's build options."""

    def get_name_opt_impl(self) -> tuple[str, str]:
        return "burnish", "burnish"

    def add_parser_args_impl(self) -> None:
        # Up to 0.47, Polygraphy has it itself.
        with contextlib.suppress(argparse.ArgumentError):
            self.group.add_argument(
                "--workspace",
                metavar="BYTES",
                help="The most scratch memory for one layer, such as 256M, for --trt and --burnish",
            )

    def parse_impl(self, args: argparse.Namespace) -> None:
        self._args = args
        pools = args_util.parse_arglist_to_dict(
            args_util.get(args, "memory_pool_limit"), cast_to=args_util.parse_num_bytes
        )
        limits = {pool.lower(): size for pool, size in (pools or {}).items()}
        self._workspace = limits.get("workspace")
        if self._workspace is None and args.workspace is not None:
            self._workspace = args_util.parse_num_bytes(args.workspace)
            config = self.arg_groups[groups.TrtConfigArgs]
            pool = inline(safe("trt.MemoryPoolType.WORKSPACE"))
            config.memory_pool_limits = {**(config.memory_pool_limits or {}), pool: self._workspace}

    def add_to_script_impl(self, script: Any) -> None:
        model = self.arg_groups[groups.ModelArgs]
        if model.model_type not in ("onnx", "engine"):
            G_LOGGER.critical("--burnish takes an ONNX model, or an engine")
        for option in _ONLY_FOR_TRT:
            if args_util.get(self._args, option):
                G_LOGGER.critical(f"--burnish lacks the option {option}; use --trt for it")
        script.add_import(imports=["BurnishRunner"], frm=__name__)
        runner = make_invocable(
            "BurnishRunner",
            model.path,
            is_engine=model.model_type == "engine" or None,
            plugins=args_util.get(self._args, "plugins") or None,
            # With both runners, the file is that of --trt.
            save_engine=None if "trt" in self._args.runners else self._args.save_engine,
            **self._build_options(),
        )
        script.add_runner(runner)

    def _build_options(self) -> dict[str, Any]:
        """None leaves an option out."""
        config = self.arg_groups[groups.TrtConfigArgs]
        outputs = self.arg_groups[groups.TrtLoadNetworkArgs].outputs
        profiles = [
            {name: [list(shape) for shape in shapes] for name, shapes in profile.items()}
            for profile in config.profile_dicts
        ]
        return {
            "fp16": config.fp16 or None,
            "bf16": config.bf16 or None,
            "tf32": bool(config.tf32),
            "int8": config.int8 or None,
            "calibration_cache": config.calibration_cache,
            "shapes": profiles[0] if profiles else None,
            "more_profiles": profiles[1:] or None,
            "outputs": outputs if isinstance(outputs, list) else None,
            "all_outputs": isinstance(outputs, str) or None,
            "workspace": self._workspace,
            "optimization_level": config.builder_optimization_level,
            "timing_cache": args_util.get(self._args, "save_timing_cache")
            or config.load_timing_cache,
        }


def _argument_groups() -> list[BaseRunnerArgs]:
    return [BurnishRunnerArgs()]
