"""What the commands share: their arguments, their messages and how they end."""

import argparse
import json
import logging
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import burnish
from burnish._commands import RaisingParser, exit_on_failure
from burnish._tools.settings import Settings

_FLAGS_HELP = """\
It also takes the tool's flags for the device, building and --shapes, which `burnish --help` lists.
  --loadInputs=NAME:FILE,...  inputs one by one, as .npy, .pb or raw files
  --rtol=X, --atol=X          a value passes within atol + rtol * |expected|. By default rtol suits
                              the precision, and atol is rtol times the tensor's root mean square
"""


@dataclass(frozen=True)
class Flags:
    """The tool's own flags, as src/cli/python_commands.cpp passes them."""

    model: str = ""
    build: dict[str, Any] = field(default_factory=dict)
    plugins: list[str] = field(default_factory=list)
    run_shapes: dict[str, list[int]] = field(default_factory=dict)
    input_files: dict[str, str] = field(default_factory=dict)
    output_files: dict[str, str] = field(default_factory=dict)
    atol: float | None = None
    rtol: float | None = None
    verbose: bool = False
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Request:
    model: Path
    arguments: argparse.Namespace
    flags: Flags
    settings: Settings


class Parser(RaisingParser):
    def __init__(self, name: str, usage: str, description: str, more_flags: str = "") -> None:
        super().__init__(
            f"burnish {name}",
            f"%(prog)s {usage}",
            description,
            _FLAGS_HELP + more_flags,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.add_argument("model", nargs="?", metavar="MODEL", help="an ONNX file")
        self.add_argument("--parsed", default="{}", help=argparse.SUPPRESS)
        self.add_argument(
            "--inputs",
            metavar="PATH",
            type=Path,
            help="an .npz file, a folder of input_N.pb, or the only input (default: random values)",
        )
        self.add_argument(
            "--against",
            choices=["onnxruntime", "reference"],
            help="what gives the right values (default: onnxruntime, if it can run the model)",
        )


def say(message: str) -> None:
    print(message, flush=True)


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def silence_library() -> None:
    """Parts of a model are built many times, and would repeat each of its warnings."""
    logging.getLogger("burnish").setLevel(logging.ERROR)


def _make_request(parser: Parser, words: Sequence[str], folder: Path) -> Request:
    arguments = parser.parse_args(words)
    flags = Flags(**json.loads(arguments.parsed))
    if bool(arguments.model) == bool(flags.model):
        parser.error("give one ONNX model")
    for warning in flags.warnings:
        warn(warning)
    logging.basicConfig(format="burnish: %(message)s")
    logging.getLogger("burnish").setLevel(logging.DEBUG if flags.verbose else logging.WARNING)
    for library in flags.plugins:
        burnish.load_plugins(library)
    # One cache gives every build the same tactics, and the user's own is spared their entries.
    cache, given = folder / "timing.cache", Path(flags.build.get("timing_cache", ""))
    if given.is_file():
        shutil.copyfile(given, cache)
    settings = Settings.of(flags.build | {"timing_cache": str(cache)})
    return Request(Path(arguments.model or flags.model), arguments, flags, settings)


def run_command(parser: Parser, words: Sequence[str], work: Callable[[Request], bool]) -> NoReturn:
    """Exits with 0 if `work` succeeds, and with 1 on any failure."""
    with (
        exit_on_failure("use smaller inputs"),
        tempfile.TemporaryDirectory(prefix="burnish-") as folder,
    ):
        tempfile.tempdir = folder  # So that the parts of the model go with it.
        sys.exit(0 if work(_make_request(parser, words, Path(folder))) else 1)
