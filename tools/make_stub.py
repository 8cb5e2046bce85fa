"""Writes the type stub of burnish.tensorrt._bindings: make_stub.py PACKAGE_FOLDER

The packages' own __init__ is not run, since it needs NumPy, which a build does not have.
"""

import importlib
import sys
from pathlib import Path
from types import ModuleType

from nanobind.stubgen import StubGen


def main(package: Path) -> None:
    for name, folder in ("burnish", package), ("burnish.tensorrt", package / "tensorrt"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(folder)]
    module = importlib.import_module("burnish.tensorrt._bindings")
    stub = StubGen(module, include_private=True)
    stub.put(module)
    (package / "tensorrt/_bindings.pyi").write_text(stub.get())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
