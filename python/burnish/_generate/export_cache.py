"""Keeps the export of each checkpoint among the user's caches."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from burnish import _native
from burnish._generate.files import ONNX_DECODER, checkpoint_files
from burnish._generate.libraries import library, logger

# Raise it when exports change, so that the older ones are made again.
_EXPORT_FORMAT = 1


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def folder_for(model: Path) -> Path | None:
    """Where a model's export and its choices of kernels are kept. None if nothing can be."""
    caches = os.fsdecode(_native.user_cache_folder())
    folder = Path(caches, "models", _digest(os.fsencode(model.resolve())))
    try:
        if caches:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if caches and os.access(folder, os.W_OK) else None


def exported_decoder(checkpoint: Path, cache: Path) -> Path:
    files = [(path.name, path.stat()) for path in checkpoint_files(checkpoint)]
    stamps = [(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in files]
    config = checkpoint / "config.json"
    state = _digest(_EXPORT_FORMAT, stamps, config.is_file() and config.read_bytes())
    folder = cache / f"export-{state}"
    if (folder / ONNX_DECODER).is_file():
        return folder / ONNX_DECODER

    logger.info("exporting the model, once, to %s", folder)
    for name in ("torch", "transformers", "onnxscript"):
        library(name, "exporting a checkpoint")
    from burnish._generate import export

    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=cache) as scratch:
        written = Path(scratch, "export")
        written.mkdir()
        export.export(checkpoint, written)
        for outdated in cache.glob("export-*"):
            # Another process may have made the same meanwhile.
            if outdated != folder or not (folder / ONNX_DECODER).is_file():
                shutil.rmtree(outdated, ignore_errors=True)
        try:
            written.rename(folder)
        except OSError:
            if not (folder / ONNX_DECODER).is_file():
                raise
    return folder / ONNX_DECODER
