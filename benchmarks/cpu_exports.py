"""The models of `cpu_models`, as their users have them: every size dynamic, and no hints."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

from workloads import published_files, samples, to_onnx
from workloads.cases import Feed
from workloads.embeddings import MINILM
from workloads.real_exports import REAL_EXPORTS, NamedOutputs, mask_rcnn

_IMAGE_AXES = {"pixel_values": ("batch", "channels", "height", "width")}
_HIDDEN_AXES = {"last_hidden_state": ("batch", "length")}


@dataclass(frozen=True)
class Export:
    model: bytes
    feeds: Mapping[str, Feed]
    """By a label for their size."""
    float_model: bytes | None = None
    """What `model` was quantized from."""


def _published(repository: str, name: str) -> bytes:
    return Path(hf_hub_download(repository, name)).read_bytes()


def _exported(
    model: torch.nn.Module, feed: Feed, inputs: to_onnx.Signature, outputs: to_onnx.Signature
) -> bytes:
    example = [torch.from_numpy(feed[name]) for name in inputs]
    return to_onnx.with_torchscript(
        NamedOutputs(model, inputs, outputs).eval(), example, inputs, outputs
    )


def _quantized(model: bytes, quantize: Callable[..., None], **options: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        source.write_bytes(model)
        quantize(source, result, **options)
        return result.read_bytes()


def _sentences(*shapes: tuple[int, int]) -> dict[str, Feed]:
    feeds: dict[str, Feed] = {}
    for batch, length in shapes:
        ids, mask = (each.numpy() for each in samples.tokens(batch, length, 30000, 0, seed=1))
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        feeds[f"{batch}x{length}"] = feed
    return feeds


def _images(name: str, *sizes: int) -> dict[str, Feed]:
    return {f"{size}x{size}": {name: samples.images(1, size, seed=size).numpy()} for size in sizes}


def _minilm() -> Export:
    return Export(_published(MINILM, "onnx/model.onnx"), _sentences((1, 12), (1, 512), (16, 64)))


def _minilm_int8() -> Export:
    model = _published(MINILM, "onnx/model_quantized.onnx")
    return Export(model, _sentences((1, 12), (1, 128), (1, 512)), _minilm().model)


def _bert_int8() -> Export:
    feeds = _sentences((1, 16), (1, 128), (1, 512))
    module = transformers.BertModel.from_pretrained("google-bert/bert-base-uncased")
    inputs = dict.fromkeys(feeds["1x16"], ("batch", "length"))
    model = _exported(module, _sentences((2, 16))["2x16"], inputs, _HIDDEN_AXES)
    return Export(_quantized(model, quantization.quantize_dynamic), feeds, model)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: Sequence[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def _resnet50_int8(**options: Any) -> Export:
    feeds: dict[str, Feed] = {
        f"batch {n}": {"pixel_values": samples.images(n, 224, seed=n).numpy()} for n in (1, 8)
    }
    module = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    model = _exported(
        module, feeds["batch 1"], {"pixel_values": ("batch",)}, {"logits": ("batch",)}
    )
    reader = _Calibration([{"pixel_values": samples.images(4, 224, seed=0).numpy()}])
    quantized = _quantized(
        model, quantization.quantize_static, calibration_data_reader=reader, **options
    )
    return Export(quantized, feeds, model)


def _resnet50_qlinear() -> Export:
    return _resnet50_int8(
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
    )


def _dinov2() -> Export:
    feeds = _images("pixel_values", 112, 448)
    module = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")
    return Export(_exported(module, feeds["112x112"], _IMAGE_AXES, _HIDDEN_AXES), feeds)


def _detr() -> Export:
    return Export(REAL_EXPORTS["detr"]().model, _images("pixel_values", 224, 640))


def _whisper() -> Export:
    rng = np.random.default_rng(0)
    feeds: dict[str, Feed] = {
        f"{clips}x30 s, {tokens} tokens": {
            "input_features": rng.normal(0, 0.5, (clips, 80, 3000)).astype(np.float32),
            "decoder_input_ids": rng.integers(0, 50000, (clips, tokens)),
        }
        for clips, tokens in ((1, 4), (2, 100))
    }
    return Export(REAL_EXPORTS["whisper"]().model, feeds)


def _wav2vec2() -> Export:
    rng = np.random.default_rng(0)
    feeds: dict[str, Feed] = {
        f"{seconds} s": {"input_values": rng.normal(size=(1, 16000 * seconds)).astype(np.float32)}
        for seconds in (1, 10)
    }
    module = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    inputs, outputs = {"input_values": ("batch", "samples")}, {"logits": ("batch", "frames")}
    return Export(_exported(module, feeds["1 s"], inputs, outputs), feeds)


def _piper() -> Export:
    rng = np.random.default_rng(0)
    feeds: dict[str, Feed] = {
        f"{length} phonemes": {
            "input": rng.integers(1, 100, (1, length)),
            "input_lengths": np.array([length]),
            # No noise, so that results can be compared.
            "scales": np.array([0, 1, 0], np.float32),
        }
        for length in (20, 150)
    }
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Export(_published("rhasspy/piper-voices", voice), feeds)


def _kokoro() -> Export:
    sentence = "ðə skˈI ɪz blˈu. "  # noqa: RUF001
    sentences = (sentence, 6 * sentence)
    model, feeds = published_files.pinned_float_model(published_files.kokoro(sentences))
    return Export(model, {f"{len(s)} phonemes": f for s, f in zip(sentences, feeds, strict=True)})


def _mask_rcnn(size: int, proposals: int, detections: int) -> Export:
    case = mask_rcnn(size, size * 4 // 3, proposals, detections)
    image = samples.images(1, size, seed=size).sigmoid().numpy()
    return Export(case.model, {f"{size}x{size}, {proposals} proposals": {"images": image}})


EXPORTS: dict[str, Callable[[], Export]] = {
    "minilm": _minilm,
    "dinov2": _dinov2,
    "detr": _detr,
    "whisper": _whisper,
    "wav2vec2": _wav2vec2,
    "piper": _piper,
    "kokoro": _kokoro,
    "mask_rcnn_small": lambda: _mask_rcnn(192, 100, 10),
    "mask_rcnn": lambda: _mask_rcnn(800, 1000, 100),
    "resnet50_qdq": _resnet50_int8,
    "resnet50_qlinear": _resnet50_qlinear,
    "bert_int8": _bert_int8,
    "minilm_int8": _minilm_int8,
}
