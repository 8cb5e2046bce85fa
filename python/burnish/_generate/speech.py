"""From audio to the prompts of a Whisper model."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from burnish._error import Error
from burnish._generate.config import Config
from burnish._generate.libraries import library, loading, reported_as

Audio = str | os.PathLike[str] | ArrayLike
Floats = NDArray[np.float32]


def _read(path: Path, rate: int) -> Floats:
    if not path.is_file():
        raise Error(f"there is no file {str(path)!r}", "give the path of the audio")
    soundfile = library("soundfile", "reading audio")
    with reported_as(f"{path} cannot be read as audio", "convert it to WAV, FLAC, Ogg or MP3"):
        channels, found = soundfile.read(path, dtype="float32", always_2d=True)
    samples: Floats = channels.mean(axis=1)
    if found != rate:
        samples = library("soxr", "resampling audio").resample(samples, found, rate)
    return samples


def _windows(samples: Floats, size: int) -> Iterator[Floats]:
    """Each ends where its last sixth is quietest, which is most often between words."""
    frame = max(size // 300, 1)
    count = max(size // 6 // frame, 1)
    while len(samples) > size:
        start = size - count * frame
        energy = np.square(samples[start:size]).reshape(count, frame).sum(axis=1)
        end = start + int(energy.argmin()) * frame + (frame + 1) // 2
        yield samples[:end]
        samples = samples[end:]
    yield samples


class Speech:
    def __init__(self, folder: Path, config: Config) -> None:
        transformers = library("transformers", "speech")
        remedy = "put the model's preprocessor_config.json there"
        with loading(f"the feature extractor in {folder} cannot be loaded", remedy):
            self._extractor = transformers.AutoFeatureExtractor.from_pretrained(
                folder, trust_remote_code=False, local_files_only=True
            )
        self._config = config

    def features(self, audio: Audio) -> Iterator[Floats]:
        """For each window of the length that the model hears."""
        rate = self._extractor.sampling_rate
        if isinstance(audio, str | os.PathLike):
            samples = _read(Path(audio).expanduser(), rate)
        else:
            samples = np.asarray(audio)
        if samples.ndim != 1 or samples.dtype.kind != "f" or not np.isfinite(samples).all():
            raise Error("the audio is no list of finite floats", f"give one channel at {rate} Hz")
        if samples.size == 0:
            raise Error("the audio is empty", "give a recording")
        for window in _windows(samples.astype(np.float32), self._extractor.n_samples):
            features = self._extractor(window, sampling_rate=rate, return_tensors="np")
            yield np.ascontiguousarray(features.input_features[0], np.float32)

    def _token_for(self, what: str, name: str, table: str) -> int:
        """A table's keys are such as "translate" and "<|de|>"."""
        tokens = {key.strip("<|>"): n for key, n in self._config.generation.get(table, {}).items()}
        whisper = library("transformers.models.whisper.tokenization_whisper", "speech")
        key = name.lower().strip("<|>")
        token = tokens.get(whisper.TO_LANGUAGE_CODE.get(key, key))
        if token is None:
            remedy = f"choose one of {', '.join(tokens)}" if tokens else "leave it out"
            raise Error(f"the model has no {what} {name!r}", remedy)
        return int(token)

    def start_tokens(
        self, language: str | None, task: str | None, choose: Callable[[int, list[int]], int]
    ) -> list[int]:
        """`choose` gives the likeliest of some tokens after the first, which finds the language."""
        settings = self._config.generation
        language, task = language or settings.get("language"), task or settings.get("task")
        tokens: list[Any] = [self._config.token("decoder_start_token_id"), None]
        if language is None and task is None:
            forced = self._config.token("forced_decoder_ids") or [(1, None)]
            tokens[1:] = [token for _, token in forced]
        if language is not None:
            tokens[1] = self._token_for("language", language, "lang_to_id")
        elif tokens[1] is None and "lang_to_id" in settings:
            tokens[1] = choose(tokens[0], list(settings["lang_to_id"].values()))
        if task is not None or (language is not None and "task_to_id" in settings):
            tokens.append(self._token_for("task", task or "transcribe", "task_to_id"))
        if settings.get("no_timestamps_token_id", tokens[-1]) != tokens[-1]:
            tokens.append(settings["no_timestamps_token_id"])
        return [token for token in tokens if token is not None]
