"""`burnish as-tensorrt`: runs a program with burnish where it looks for TensorRT.

The tool passes its own path, and then the user's arguments.
"""

import hashlib
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import burnish
from burnish import _native, _route_files

USAGE = """\
usage: burnish as-tensorrt [--api=8] -- COMMAND [ARGUMENTS]

Runs COMMAND with burnish in place of TensorRT:
  tensorrt     is burnish.tensorrt, in Python
  onnxruntime  has burnish for TensorrtExecutionProvider
  PyTorch      has burnish for torch_tensorrt, and for the back end "tensorrt"
  trtexec      is this tool, first on the PATH
  NvInfer.h    and -lnvinfer are burnish's, for the compiler and the loader
  libcudart.so is NVIDIA's if there is a GPU, or else one that uses host memory

--api=8 gives the interface of TensorRT 8.6, with bindings by index and implicit
batch. The default, --api=10, gives that of 10.16."""

VERSIONS = {"8": "8.6.1", "10": "10.16.0"}

COMPAT = Path(burnish.__file__).parent / "compat"
LIBRARIES = ["nvinfer", "nvinfer_plugin", "nvonnxparser"]

MODULE = """\
import sys

import burnish.tensorrt

# Programs name types by the inner module, as in tensorrt.tensorrt.ICudaEngine.
burnish.tensorrt.tensorrt = burnish.tensorrt
sys.modules[__name__] = sys.modules[f"{__name__}.tensorrt"] = burnish.tensorrt
"""
MODULE_NAMES = ("tensorrt", "tensorrt_bindings", "tensorrt_dispatch", "tensorrt_lean")

# Programs that find no such record try to install the real one.
METADATA = f"""\
Metadata-Version: 2.1
Name: {{name}}
Version: {{version}}
Summary: burnish {burnish.__version__}, standing in for TensorRT. It is not NVIDIA's package.
"""
PACKAGE_NAMES = [
    f"tensorrt{cuda}{part}"
    for cuda in ("", "_cu11", "_cu12", "_cu13")
    for part in ("", "_bindings", "_libs")
]

# By its path in the folder: a file's text, or the target of a link.
Entries = Mapping[str, str | Path]


def _wheel_runtimes() -> Iterator[Path]:
    for folder in filter(None, sys.path):
        yield from sorted(Path(folder).glob("nvidia/*/lib/libcudart.so.*"), reverse=True)


def _system_runtimes() -> Iterator[Path]:
    homes = filter(None, [os.environ.get("CUDA_HOME"), "/usr/local/cuda"])
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":") + [f"{home}/lib64" for home in homes]
    folders += [f"{sys.prefix}/lib", *map(str, Path("/usr/lib").glob("*-linux-gnu")), "/usr/lib64"]
    for folder in filter(None, folders):
        yield from sorted(Path(folder).absolute().glob("libcudart.so.*"), reverse=True)


def _runtime_links(has_gpu: bool) -> dict[str, Path]:
    """A versioned name would replace PyTorch's own copy, so only that very copy may have one."""
    if not has_gpu:
        return {"lib/libcudart.so": COMPAT / "host/libcudart.so"}
    if wheel := next(_wheel_runtimes(), None):
        return {"lib/libcudart.so": wheel, f"lib/{wheel.name}": wheel}
    if system := next(_system_runtimes(), None):
        return {"lib/libcudart.so": system}
    _say("there is no libcudart; if the program needs it: pip install nvidia-cuda-runtime")
    return {}


def _fill(folder: Path, entries: Entries) -> None:
    for name, entry in entries.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(entry, Path):
            (folder / name).symlink_to(entry.absolute())
        else:
            (folder / name).write_text(entry)


def _cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    if chosen := os.environ.get("BURNISH_CACHE_DIR", f"{caches}/burnish"):
        return Path(chosen).absolute()
    raise OSError("the cache is turned off")


def _lay_out(entries: Entries) -> Path:
    """A folder that holds `entries`. It is named by them, so that runs share it safely."""
    name = "as-tensorrt-" + hashlib.sha256(repr(entries).encode()).hexdigest()[:16]
    try:
        folder = _cache_folder() / name
        if all(os.path.lexists(folder / entry) for entry in entries):
            return folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=f"{name}.", dir=folder.parent))
    except OSError:
        folder = draft = Path(tempfile.mkdtemp(prefix="burnish-as-tensorrt-"))
    _fill(draft, entries)
    try:
        return draft.rename(folder)
    except OSError:
        if not all(os.path.lexists(folder / entry) for entry in entries):
            return draft
        # Another run made it meanwhile.
        shutil.rmtree(draft)
        return folder


def _environment(tool: Path, has_gpu: bool, api: str) -> dict[str, str]:
    version = VERSIONS[api]
    entries: Entries = {
        "bin/trtexec": tool,
        **{f"python/{name}.py": MODULE for name in MODULE_NAMES},
        **{
            f"python/{name}-{version}.dist-info/METADATA": METADATA.format(
                name=name, version=version
            )
            for name in PACKAGE_NAMES
        },
        **_route_files.FILES,
        **_runtime_links(has_gpu),
        # For dlopen, which cannot read the linker's scripts of the same names.
        **{f"loader/lib{name}.so": COMPAT / "lib/libburnish_nvinfer.so" for name in LIBRARIES},
    }
    folder = _lay_out(entries)
    libraries = [folder / "lib", COMPAT / "lib"]
    environment = {"PATH": os.defpath, **os.environ, "BURNISH_TENSORRT_API": api}
    # The headers change where they can find this folder, which an outer command may have added.
    marker = COMPAT / "api8"
    for variable, folders in {
        "PATH": [folder / "bin"],
        "PYTHONPATH": [folder / "python"],
        # A library that is opened through a link looks for libburnish.so beside the link.
        "LD_LIBRARY_PATH": [folder / "loader", *libraries, COMPAT.parent],
        "LIBRARY_PATH": libraries,
        "CPLUS_INCLUDE_PATH": [COMPAT / "include", *[marker] * (api == "8")],
        "CMAKE_PREFIX_PATH": [COMPAT],
    }.items():
        inherited = environment[variable].split(":") if environment.get(variable) else []
        kept = [path for path in inherited if path != str(marker)]
        environment[variable] = ":".join([*map(str, folders), *kept])
    return environment


def _say(message: str) -> None:
    print(f"burnish: {message}", file=sys.stderr, flush=True)


def main(tool: str, *words: str) -> int:
    if words[:1] in (("-h",), ("--help",)):
        print(USAGE)
        return 0
    api = "10"
    if words[:1] == ("--api",) and len(words) > 1:
        api, words = words[1], words[2:]
    elif words and words[0].startswith("--api="):
        api, words = words[0].removeprefix("--api="), words[1:]
    if api not in VERSIONS:
        _say(f"--api is {api!r}\n  remedy: choose {' or '.join(VERSIONS)}")
        return 1
    command = words[1:] if words[:1] == ("--",) else words
    if not command or command[0].startswith("-"):
        print(USAGE, file=sys.stderr)
        return 1
    has_gpu = isinstance(_native.current_device(), int)
    try:
        environment = _environment(Path(tool), has_gpu, api)
    except OSError as error:
        _say(f"its links cannot be made: {error}\n  remedy: set BURNISH_CACHE_DIR to a folder")
        return 1
    place = "" if has_gpu else ", on the CPU: there is no GPU"
    _say(f"version {burnish.__version__} stands in for TensorRT {VERSIONS[api]}{place}")
    # The command would inherit that the tool and Python ignore these.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        _say(f"{command[0]!r} cannot be run: {error.strerror}")
        # As a shell does.
        return 127 if isinstance(error, FileNotFoundError) else 126


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
