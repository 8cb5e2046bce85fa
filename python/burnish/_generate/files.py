"""Finds a model's files: in a folder, or on the Hugging Face hub."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from burnish._error import Error
from burnish._generate.libraries import library, reported_as

SAVED_DECODER = "model.engine"
ONNX_DECODER = "model.onnx"
ENCODER_STEM = "encoder_model"
_DECODERS = (SAVED_DECODER, ONNX_DECODER, "decoder_model_merged.onnx")
# The settings and the tokenizer. No code is among them.
SIDE_FILES = ("*.json", "*.jinja", "*.model", "*.spm", "merges.txt", "vocab.txt")
# Whole or in shards, but not variants such as model.fp32.safetensors.
_CHECKPOINTS = (
    ("model.safetensors", "model-*.safetensors", "model.safetensors-*"),
    ("pytorch_model.bin", "pytorch_model-*.bin"),
)


@dataclass(frozen=True)
class ModelFiles:
    # It has the side files.
    folder: Path
    # An ONNX file or an engine. None if the folder has only a checkpoint.
    decoder: Path | None

    @property
    def encoder(self) -> Path | None:
        if self.decoder is None:
            return None
        path = self.decoder.with_name(ENCODER_STEM + self.decoder.suffix)
        return path if path.is_file() else None


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    if not path.is_file():
        return {}
    with reported_as(f"{path} cannot be read", "correct it, or download it again"):
        return dict(json.loads(path.read_bytes()))


def matching(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern)})


def checkpoint_files(folder: Path) -> list[Path]:
    return next(filter(None, (matching(folder, form) for form in _CHECKPOINTS)), [])


def _decoder_in(folder: Path) -> Path | None:
    genai = read_json(folder / "genai_config.json").get("model", {}).get("decoder", {})
    names = [*_DECODERS, Path(genai.get("filename", ONNX_DECODER)).name]
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _in_folder(folder: Path) -> ModelFiles | None:
    """The files under onnx/ come last, since a checkpoint's own export is faster."""
    decoder = _decoder_in(folder)
    if decoder is None and checkpoint_files(folder):
        return ModelFiles(folder, None)
    decoder = decoder or _decoder_in(folder / "onnx")
    return ModelFiles(folder, decoder) if decoder else None


def _download(name: str, weights: Sequence[str] = ()) -> Path:
    hub = library("huggingface_hub", f"downloading {name!r}")
    nested = [f"*/{pattern}" for pattern in SIDE_FILES]
    remedy = "give a folder, or check the name, the network and, for a gated model, `hf auth login`"
    with reported_as(f"{name!r} is no file or folder, and cannot be downloaded", remedy):
        wanted = [*SIDE_FILES, *weights]
        return Path(hub.snapshot_download(name, allow_patterns=wanted, ignore_patterns=nested))


def _on_hub(name: str) -> ModelFiles | None:
    """Fetches one form of the weights, where a repository often has several."""
    exports = [f"{stem}.onnx*" for stem in ("model", "decoder_model_merged", ENCODER_STEM)]
    for form in (exports, *_CHECKPOINTS, [f"onnx/{each}" for each in exports]):
        folder = _download(name, form)
        if matching(folder, form):
            return _in_folder(folder)
    return None


def _local_path(location: str) -> Path | None:
    """None for a name on the hub."""
    path = Path(location).expanduser()
    if location and path.exists():
        return path
    if re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", location) and path.suffix not in (".onnx", ".engine"):
        return None
    raise Error(f"there is no file or folder {location!r}", "give one, or a name on the hub")


def find_tokenizer(location: str) -> Path:
    path = _local_path(location) or _download(location)
    return path if path.is_dir() else path.parent


def find_model(model: str) -> ModelFiles:
    path = _local_path(model)
    if path is not None and not path.is_dir():
        beside = path.absolute().parent
        in_subfolder = beside.name == "onnx" and not (beside / "config.json").is_file()
        return ModelFiles(beside.parent if in_subfolder else beside, path)
    found = _on_hub(model) if path is None else _in_folder(path)
    if found is None:
        wanted = ", ".join([*_DECODERS, *(form[0] for form in _CHECKPOINTS)])
        raise Error(f"{model!r} holds no model that generates text", f"it needs one of {wanted}")
    return found
