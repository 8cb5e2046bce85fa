"""Is `sitecustomize` under `burnish as-tensorrt`, so every Python there runs it as it starts.

It has onnxruntime offer TensorrtExecutionProvider, once something imports that.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any


def _stand_in() -> None:
    try:
        importlib.import_module("burnish.onnxruntime._tensorrt").stand_in()
    except ImportError as error:
        # The program may start a Python of another environment, for work of its own.
        print(f"burnish: {sys.executable} has no TensorRT provider: {error}", file=sys.stderr)


class _AfterOnnxruntime:
    """A finder that finds nothing itself, but has `stand_in` follow the import of onnxruntime."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "onnxruntime":
            return None
        others = (each for each in sys.meta_path if not isinstance(each, _AfterOnnxruntime))
        spec: Any = next(
            filter(None, (each.find_spec(name, path, target) for each in others)), None
        )
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_stand_in(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                _stand_in()

        spec.loader.exec_module = execute_and_stand_in
        return spec


def _run_the_hidden_one() -> None:
    """This file hides the `sitecustomize` of the system or the user."""
    here = os.path.dirname(__file__)  # noqa: PTH120 - pathlib takes long to import
    later = sys.path[sys.path.index(here) + 1 :] if here in sys.path else []
    spec = importlib.machinery.PathFinder.find_spec(__name__, [x for x in later if x != here])
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterOnnxruntime())
    _run_the_hidden_one()
