"""Weights from the files that only Python's own libraries read."""

import importlib
import os
import pickle
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from burnish._error import Error


def _from_numpy(path: str) -> object:
    with np.load(path) as arrays:
        return dict(arrays)


def _from_torch(path: str) -> object:
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        raise Error(f"reading '{path}' needs PyTorch", "pip install torch") from None
    return torch.load(path, map_location="cpu", weights_only=True)


_READERS = {".npz": _from_numpy, ".pt": _from_torch, ".pth": _from_torch}
_DAMAGE = (OSError, EOFError, ValueError, TypeError, RuntimeError)


def read(path: bytes) -> Mapping[str, Any] | None:
    """None for a file that the library reads itself."""
    name = os.fsdecode(path)
    reader = next((each for ending, each in _READERS.items() if name.endswith(ending)), None)
    if reader is None:
        return None
    remedy = "save a dict of tensors by name"
    try:
        weights = reader(name)
    except Error:
        raise
    except (*_DAMAGE, pickle.UnpicklingError, zipfile.BadZipFile) as error:
        raise Error(str(error), remedy, f"'{name}' cannot be read") from error
    if not isinstance(weights, Mapping):
        raise Error(f"'{name}' holds a {type(weights).__name__}", remedy)
    return weights
