"""TensorrtExecutionProvider, for programs that `burnish as-tensorrt` runs."""

import os
from pathlib import Path

from burnish._error import Error
from burnish.onnxruntime._sessions import Options, answer_to, has_gpu

_RENAMED = {
    "device_id": "device_id",
    "user_compute_stream": "stream",
    "trt_fp16_enable": "fp16",
    "trt_bf16_enable": "bf16",
    "trt_int8_enable": "int8",
    "trt_sparsity_enable": "sparse_weights",
    "trt_max_workspace_size": "workspace",
    "trt_builder_optimization_level": "optimization_level",
    "trt_profile_min_shapes": "min_shapes",
    "trt_profile_opt_shapes": "opt_shapes",
    "trt_profile_max_shapes": "max_shapes",
    "trt_op_types_to_exclude": "exclude",
    "trt_extra_plugin_lib_paths": "plugins",
}
_READ_TOGETHER = {
    "trt_engine_cache_enable",
    "trt_engine_cache_path",
    "trt_timing_cache_enable",
    "trt_timing_cache_path",
    "trt_int8_calibration_table_name",
    "trt_int8_use_native_calibration_table",
}
# They tune TensorRT's own builder or partitions, or ask for what burnish always does.
_WITHOUT_EFFECT = {
    "has_user_compute_stream",
    "trt_auxiliary_streams",
    "trt_build_heuristics_enable",
    "trt_context_memory_sharing_enable",
    "trt_cuda_graph_enable",
    "trt_detailed_build_log",
    "trt_dla_core",
    "trt_engine_cache_prefix",
    "trt_engine_hw_compatible",
    "trt_ep_context_embed_mode",
    "trt_ep_context_file_path",
    "trt_force_sequential_engine_build",
    "trt_force_timing_cache",
    "trt_layer_norm_fp32_fallback",
    "trt_load_user_initializer",
    "trt_max_partition_iterations",
    "trt_min_subgraph_size",
    "trt_onnx_model_folder_path",
    "trt_preview_features",
    "trt_tactic_sources",
    "trt_weight_stripped_engine_enable",
}
_REFUSED = {
    "trt_dla_enable": "burnish does not use a DLA",
    "trt_dump_ep_context_model": "burnish's provider writes no EPContext models",
    "trt_dump_subgraphs": "burnish's provider does not write its subgraphs",
    "trt_engine_decryption_enable": "burnish's cache holds no weights, and is not encrypted",
}
_VARIABLES = {
    "ORT_TENSORRT_FP16_ENABLE": "trt_fp16_enable",
    "ORT_TENSORRT_BF16_ENABLE": "trt_bf16_enable",
    "ORT_TENSORRT_INT8_ENABLE": "trt_int8_enable",
    "ORT_TENSORRT_INT8_CALIBRATION_TABLE_NAME": "trt_int8_calibration_table_name",
    "ORT_TENSORRT_INT8_USE_NATIVE_CALIBRATION_TABLE": "trt_int8_use_native_calibration_table",
    "ORT_TENSORRT_MAX_WORKSPACE_SIZE": "trt_max_workspace_size",
    "ORT_TENSORRT_ENGINE_CACHE_ENABLE": "trt_engine_cache_enable",
    "ORT_TENSORRT_CACHE_PATH": "trt_engine_cache_path",
}


def _is_on(options: Options, name: str) -> bool:
    return options.get(name, "0").lower() not in ("0", "false")


def _check(options: Options) -> None:
    for name in options:
        if name in _REFUSED:
            if _is_on(options, name):
                raise Error(f"{name} is set, but {_REFUSED[name]}", "leave it out")
        elif name not in {*_RENAMED, *_READ_TOGETHER, *_WITHOUT_EFFECT}:
            raise Error(f"burnish does not know the option {name!r} of TensorRT's provider")


def _calibration_cache(options: Options) -> str | None:
    name = options.get("trt_int8_calibration_table_name")
    if not name or not _is_on(options, "trt_int8_enable"):
        return None
    if not _is_on(options, "trt_int8_use_native_calibration_table"):
        raise Error(
            f"{name!r} is a calibration table in onnxruntime's format, which burnish cannot read",
            "give one in TensorRT's with trt_int8_use_native_calibration_table, or a Q/DQ model",
        )
    return str(Path(options.get("trt_engine_cache_path", ""), name))


def translate(given: Options) -> Options:
    options = {name: os.environ[key] for key, name in _VARIABLES.items() if key in os.environ}
    options = {name: value for name, value in (options | given).items() if value}
    _check(options)
    own = {_RENAMED[name]: value for name, value in options.items() if name in _RENAMED}
    for cache in "timing", "engine":
        if _is_on(options, f"trt_{cache}_cache_enable"):
            folder = options.get(f"trt_{cache}_cache_path")
            own |= {"cache_folder": folder} if folder else {}
    if table := _calibration_cache(options):
        own["calibration_cache"] = table
    # To TensorRT's provider, no workspace means no limit.
    if own.get("workspace") == "0":
        del own["workspace"]
    if own.get("device_id") == "0" and not has_gpu():
        del own["device_id"]
    return own


def stand_in() -> None:
    answer_to("TensorrtExecutionProvider", translate)
