"""Checks each ONNX file of some published models, quantized ones too, against onnxruntime."""

import argparse
import json
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
from huggingface_hub import hf_hub_download, list_repo_files

import burnish
from workloads.cases import Feed, reference_session
from workloads.embeddings import MINILM, UNSEEN, sentence_feed

# A quantized or fp16 file may be this much further from its float model than onnxruntime is.
_ALLOWED_RATIO = 1.5
# What any file may be from it, as a share of an output's norm.
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Family:
    """A float model, and the files that were made from it."""

    float_file: Path
    other_files: Sequence[Path]
    feeds: Sequence[Feed]
    # Tensors that a slight error changes abruptly. Their readers get the float model's values.
    pinned: Collection[str] = ()
    # Tensors that are compared beside the outputs, since a pinned one hides their errors.
    watched: Collection[str] = ()


def _download(repository: str) -> tuple[Path, list[Path]]:
    names = [name for name in list_repo_files(repository) if name.endswith(".onnx")]
    paths = {name: Path(hf_hub_download(repository, name)) for name in names}
    return paths.pop("onnx/model.onnx"), list(paths.values())


def _minilm() -> Family:
    return Family(*_download(MINILM), [sentence_feed(UNSEEN), sentence_feed(UNSEEN[:1])])


_SPOKEN = ("həlˈO wˈɜɹld.", "ðə skˈI ɪz blˈu.", "tˈAk ðə tɹˈAn.")  # noqa: RUF001


def kokoro(sentences: Sequence[str] = _SPOKEN) -> Family:
    repository = "onnx-community/Kokoro-82M-v1.0-ONNX"
    tokenizer = json.loads(Path(hf_hub_download(repository, "tokenizer.json")).read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    rng = np.random.default_rng(0)
    feeds: list[Feed] = [
        {
            "input_ids": np.array([[vocabulary[each] for each in f"${phonemes}$"]], np.int64),
            "style": rng.normal(0, 0.02, (1, 256)).astype(np.float32),
            "speed": np.array([1.2], np.float32),
        }
        for phonemes in sentences
    ]
    # Durations are rounded, and set the waveform's length. The pitch is summed into angles of
    # thousands of radians. In silence, their sines' spectrum has the phases of rounding errors.
    pitch = "/decoder/decoder/Unsqueeze_output_0"
    angles = "/decoder/decoder/generator/m_source/l_sin_gen/Transpose_3_output_0"
    phases = "/decoder/decoder/generator/Where_1_output_0"
    return Family(
        *_download(repository),
        feeds,
        pinned=("/encoder/Round_output_0", pitch, angles, phases),
        watched=("/encoder/Div_output_0", pitch, angles),
    )


FAMILIES: dict[str, Callable[[], Family]] = {"minilm": _minilm, "kokoro": kokoro}


def _opened(path: Path, shown: Collection[str], pins: Feed) -> bytes:
    """The model with `shown` among its outputs, and with an input in place of each of `pins`."""
    model = onnx.load(path)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in shown)
    for name, example in pins.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(example.dtype)
        shape = [1 if size == 1 else None for size in example.shape]
        model.graph.input.append(onnx.helper.make_tensor_value_info(_pin(name), element, shape))
    for node in model.graph.node:
        node.input[:] = [_pin(name) if name in pins else name for name in node.input]
    return model.SerializeToString()


def _pin(name: str) -> str:
    return f"pinned {name}"


def _run_onnxruntime(model: bytes, feeds: Sequence[Feed]) -> list[Feed]:
    session = reference_session(model)
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(names, dict(feed)), strict=True)) for feed in feeds]


def _pin_to_float_model(family: Family) -> tuple[list[Feed], Feed, list[Feed]]:
    """The float model's results, an example of each pin, and the feeds with their pins."""
    shown = {*family.pinned, *family.watched}
    truths = _run_onnxruntime(_opened(family.float_file, shown, {}), family.feeds)
    feeds: list[Feed] = [
        {**feed, **{_pin(name): truth[name] for name in family.pinned}}
        for feed, truth in zip(family.feeds, truths, strict=True)
    ]
    return truths, {name: truths[0][name] for name in family.pinned}, feeds


def pinned_float_model(family: Family) -> tuple[bytes, list[Feed]]:
    """With its feeds. What is pinned is also an output, so that all the work is still done."""
    _, pins, feeds = _pin_to_float_model(family)
    return _opened(family.float_file, family.pinned, pins), feeds


def _distance(results: Sequence[Feed], truths: Sequence[Feed], name: str) -> float:
    if any(a[name].shape != b[name].shape for a, b in zip(results, truths, strict=True)):
        return np.inf
    got, want = (
        np.concatenate([each[name].ravel() for each in side], dtype=np.float64)
        for side in (results, truths)
    )
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def _report(passed: bool, line: str) -> bool:
    print(f"{'ok  ' if passed else 'FAIL'} {line}", flush=True)
    return passed


def _check(family: Family, device: int | Literal["cpu"]) -> bool:
    def run(model: bytes | Path, feeds: Sequence[Feed]) -> list[Feed]:
        engine = burnish.build(model, device=device, tf32=False)
        return [engine.run(feed) for feed in feeds]

    truths, pins, feeds = _pin_to_float_model(family)
    passed = True
    for path in (family.float_file, *family.other_files):
        model = _opened(path, family.watched, pins) if family.pinned or family.watched else None
        ours = run(model or path, feeds)
        is_float = path == family.float_file
        theirs = truths if is_float else _run_onnxruntime(model or _opened(path, (), {}), feeds)
        for name in ours[0]:
            distance, peer = (_distance(side, truths, name) for side in (ours, theirs))
            limit = max(_ROUNDING, _ALLOWED_RATIO * peer)
            line = f"{path.name}, {name}: {distance:.3g} from the float model"
            if not is_float:
                line += f" (onnxruntime: {peer:.3g}; apart: {_distance(ours, theirs, name):.3g})"
            passed &= _report(distance <= limit, line)
        if pins:
            results = [y for each in run(path, family.feeds) for y in each.values()]
            sound = all(np.isfinite(y).all() and y.any() for y in results)
            passed &= _report(sound, f"{path.name}, with nothing pinned: finite, and not all zero")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FAMILIES), help=", ".join(FAMILIES))
    parser.add_argument("--device", default="cpu", help="a GPU's number, or cpu")
    args = parser.parse_args()
    if unknown := set(args.names) - set(FAMILIES):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    device = int(args.device) if args.device.isdigit() else args.device
    passed = True
    for name in args.names:
        print(name, flush=True)
        passed &= _check(FAMILIES[name](), device)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
