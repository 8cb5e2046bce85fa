"""A model's engines. They are built for the sizes that calls need, and again if those grow."""

import dataclasses
import functools
import os
import shutil
import tempfile
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from burnish import _log, _native
from burnish._build import load
from burnish._engine import Device, Engine, encode_path
from burnish._error import Error
from burnish._generate.config import Config
from burnish._generate.export_cache import exported_decoder, folder_for
from burnish._generate.files import ENCODER_STEM, SAVED_DECODER, ModelFiles
from burnish._generate.growing import with_fixed_caches
from burnish._generate.libraries import logger

PRECISIONS = ("fp32", "tf32", "fp16", "bf16")
# The arena grows with these, so an engine is not built for all that a model could take.
_USUAL_CONTEXT = 4096
_USUAL_SOURCE = 1024


@dataclass(frozen=True)
class Sizes:
    context: int
    source: int
    rows: int


@dataclass(frozen=True)
class BuildChoices:
    device: Device | None
    precision: str | None
    quantize: int | None
    context: int | None

    def __post_init__(self) -> None:
        if self.precision not in (None, *PRECISIONS):
            cause = f"there is no precision {self.precision!r}"
            raise Error(cause, f"choose one of {', '.join(PRECISIONS)}")
        if self.quantize not in (None, 8, 4):
            raise Error(f"weights cannot be quantized to {self.quantize!r} bits", "choose 8 or 4")
        if self.context is not None and not (
            isinstance(self.context, int) and 2 <= self.context < 2**31
        ):
            raise Error(f"the context cannot be {self.context!r} tokens", "give 2 or more")


def _bound(needed: int, usual: int, most: int | None) -> int:
    rounded = max(usual, 1 << (min(needed, 2**30) - 1).bit_length())
    return rounded if most is None else min(rounded, most)


class Engines:
    """Its loop serves the one run whose `turn` it is, while that holds the `lock`."""

    def __init__(self, files: ModelFiles, config: Config, choices: BuildChoices) -> None:
        self._found, self._config, self._choices = files, config, choices
        self._context = min(filter(None, (config.context, choices.context)), default=None)
        self._are_saved = files.decoder is not None and files.decoder.suffix != ".onnx"
        self._decoder: Engine | None = None
        self._encoder: Engine | None = None
        self._built: Sizes | None = None
        self.loop: _native.Generator | None = None
        self.lock = threading.RLock()
        self.turn = 0
        if config.has_encoder and files.decoder is not None and files.encoder is None:
            cause = f"the model has an encoder, but none lies beside {files.decoder}"
            raise Error(cause, f"put {ENCODER_STEM}{files.decoder.suffix} there")
        if self._are_saved and (choices.precision or choices.quantize):
            cause = f"{files.decoder} is already built, so its precision and weights are settled"
            raise Error(cause, "leave those settings out, or give the model that it was built from")

    @functools.cached_property
    def _cache(self) -> Path:
        folder = folder_for(self._found.folder)
        if folder is None:
            folder = Path(tempfile.mkdtemp(prefix="burnish-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _options(self, model: Path, device: Device | None) -> _native.BuildOptions:
        on_gpu = isinstance(_native.current_device() if device is None else device, int)
        precision = self._choices.precision or (self._config.precision if on_gpu else None)
        options: dict[str, Any] = {name: name == precision for name in ("fp16", "bf16")}
        options["tf32"] = precision != "fp32"
        options["timing_cache"] = os.fsencode(self._cache / f"{model.stem}.timing")
        if self._choices.quantize:
            options["weight_bits"] = self._choices.quantize
        return _native.BuildOptions(**options)

    def _open(self, path: Path, is_encoder: bool, sizes: Sizes, device: Device | None) -> Engine:
        if self._are_saved:
            return load(path, device=device)
        logger.info("building the %s", "encoder" if is_encoder else "decoder")
        _log.sink_for(None)
        is_foreign = self._found.decoder is not None and not self._config.is_genai
        contents = with_fixed_caches(path) if is_foreign and not is_encoder else None
        all_sizes = (sizes.context, sizes.source, sizes.rows, self._config.head_size)
        return Engine(
            _native.build_for_generator(
                is_encoder,
                encode_path(path),
                contents,
                all_sizes,
                self._options(path, device),
                device,
            )
        )

    def _sizes_for(self, needed: Sizes) -> Sizes:
        usual_source = self._config.source if self._config.is_speech else None
        sizes = Sizes(
            _bound(needed.context, self._choices.context or _USUAL_CONTEXT, self._context),
            _bound(needed.source, usual_source or _USUAL_SOURCE, self._config.source),
            needed.rows,
        )
        built = self._built or sizes
        return Sizes(*map(max, dataclasses.astuple(sizes), dataclasses.astuple(built)))

    def check_lengths(self, tokens: int, source: int) -> None:
        """The loop would say so too, but only after a build for the longest text."""
        if self._context is not None and tokens >= self._context:
            cause = f"the prompt has {tokens} tokens, but the model takes at most {self._context}"
            raise Error(f"{cause} with the new ones", "shorten it")
        if source > (most := self._config.source or source):
            cause = f"the prompt has {source} tokens, but the encoder takes at most {most}"
            raise Error(cause, "shorten it")

    def ready_for(self, needed: Sizes) -> _native.Generator:
        sizes, built = self._sizes_for(needed), self._built
        if self.loop is not None and (self._are_saved or sizes == built):
            return self.loop
        device = self._decoder.device if self._decoder else self._choices.device
        # The old weights go first, since the device may not hold both.
        self.loop = self._decoder = self._built = None
        folder = self._found.folder
        decoder = self._found.decoder or exported_decoder(folder, self._cache)
        encoder = ModelFiles(folder, decoder).encoder if self._config.has_encoder else None
        self._decoder = self._open(decoder, False, sizes, device)
        if encoder is not None and (built is None or built.source != sizes.source):
            self._encoder = None
            self._encoder = self._open(encoder, True, sizes, self._decoder.device)
        native_encoder = self._encoder._native if self._encoder else None
        self.loop = _native.Generator(self._decoder._native, native_encoder, self._context)
        self._built = sizes
        return self.loop

    def all(self, beams: int | None = None) -> list[Engine]:
        """The decoder's, and then any encoder's."""
        with self.lock:
            if self.loop is None or beams:
                self.ready_for(Sizes(0, 0, beams or self._config.generation.get("num_beams", 1)))
            return list(filter(None, (self._decoder, self._encoder)))

    def take_turn(self) -> int:
        self.turn += 1
        return self.turn

    def forget(self) -> None:
        with self.lock:
            self.take_turn()
            if self.loop is not None:
                self.loop.forget()

    def save(self, folder: Path, beams: int | None) -> None:
        for engine, name in zip(
            self.all(beams), (SAVED_DECODER, f"{ENCODER_STEM}.engine"), strict=False
        ):
            engine.save(folder / name)
