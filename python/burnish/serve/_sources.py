"""Which engines are served, and under what names."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from burnish import Error


def name_models(paths: Iterable[str | os.PathLike[str]]) -> dict[str, Path]:
    models: dict[str, Path] = {}
    for path in map(Path, paths):
        if path.stem in models:
            cause = f"'{models[path.stem]}' and '{path}' would both be the model {path.stem!r}"
            raise Error(cause, "rename one, or give a link to it under another name")
        models[path.stem] = path
    if not models:
        raise Error("no engine was given", "give the path of at least one")
    return models


def batched_models(batch: bool | Collection[str], models: Collection[str]) -> set[str]:
    if isinstance(batch, bool):
        return set(models) if batch else set()
    names = {batch} if isinstance(batch, str) else set(batch)
    if unknown := names.difference(models):
        known = ", ".join(map(repr, models))
        raise Error(f"there is no model {min(unknown)!r} to batch", f"choose from {known}")
    return names
