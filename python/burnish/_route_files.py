"""The files by which `burnish as-tensorrt` catches onnxruntime's and PyTorch's ways to TensorRT."""

from pathlib import Path

_TORCH_TENSORRT = """\
import sys

from burnish.torch import _tensorrt

sys.modules[__name__] = _tensorrt
"""
_RECORD = "python/torch_tensorrt-2.10.0.dist-info"
_METADATA = """\
Metadata-Version: 2.1
Name: torch_tensorrt
Version: 2.10.0
Summary: burnish, standing in for Torch-TensorRT. It is not that package.
"""
_ENTRY_POINTS = """\
[torch_dynamo_backends]
tensorrt = burnish.torch._tensorrt:backend
torch_tensorrt = burnish.torch._tensorrt:backend
"""

# By their paths in its folder, whose `python` is first on the program's path.
FILES: dict[str, str | Path] = {
    "python/sitecustomize.py": Path(__file__).with_name("_site_hook.py"),
    "python/torch_tensorrt.py": _TORCH_TENSORRT,
    f"{_RECORD}/METADATA": _METADATA,
    f"{_RECORD}/entry_points.txt": _ENTRY_POINTS,
}
