"""The files by which `burnish as-tensorrt` catches onnxruntime's and PyTorch's ways to TensorRT."""

from pathlib import Path

# By their paths in its folder, whose `python` is first on the program's path.
FILES: dict[str, str | Path] = {
    "python/sitecustomize.py": Path(__file__).with_name("_site_hook.py"),
}
