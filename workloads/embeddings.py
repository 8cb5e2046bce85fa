"""Checks quantization on real weights: all-MiniLM-L6-v2's sentence embeddings, by cosine."""

import argparse
import logging
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnxruntime.quantization import quantize_dynamic
from tokenizers import Tokenizer

import burnish
from workloads.cases import Feed, reference_session

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_LEAST_COSINE = 0.98
_CALIBRATION = (
    "The committee postponed its vote until the budget had been published.",
    "How do I reset the password on my router?",
    "A thin layer of frost covered the orchard at dawn.",
    "Photosynthesis turns light, water and carbon dioxide into sugar.",
    "She missed the last train and walked home along the river.",
    "Shares fell by 4% after the company cut its forecast.",
    "Add the eggs one at a time, beating well after each.",
    "The striker scored twice in the final ten minutes!",
    "What is the capital of Mongolia?",
    "His second novel, set in a mining town, won several prizes.",
    "The function returns an empty list when no file matches.",
    "Take one tablet daily with food.",
)
_UNSEEN = (
    "Volcanic ash grounded flights across northern Europe for six days.",
    "Can cats digest milk?",
    "The bridge was closed while engineers inspected its cables.",
    "I would like to book a table for four on Friday evening.",
    "Prime numbers become rarer, but they never run out.",
    "The orchestra tuned up as the audience took their seats.",
    "Interest on the loan is charged monthly.",
    "Wear boots.",
)


def _feed(sentences: tuple[str, ...]) -> Feed:
    tokenizer = Tokenizer.from_file(hf_hub_download(_REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(list(sentences))
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }


def _cosines(engine: burnish.Engine, reference: Path) -> NDArray[Any]:
    feed = _feed(_UNSEEN)
    ours = next(iter(engine.run(feed).values()))
    theirs = reference_session(reference.read_bytes()).run(None, dict(feed))[0]
    a, b = ((tokens * feed["attention_mask"][..., None]).sum(1) for tokens in (ours, theirs))
    return np.asarray((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="a GPU's number, or cpu")
    parser.add_argument("--method", default="percentile", help="how to calibrate")
    parser.add_argument("--float-layers", nargs="*", default=[], help="nodes to keep in fp32")
    args = parser.parse_args()
    device = int(args.device) if args.device.isdigit() else args.device
    logging.basicConfig(level=logging.ERROR)
    model = Path(hf_hub_download(_REPOSITORY, "onnx/model.onnx"))

    with tempfile.TemporaryDirectory() as folder:
        dynamic = Path(folder, "dynamic.onnx")
        quantize_dynamic(model, dynamic)
        least = _cosines(burnish.build(dynamic, device=device, optimization_level=0), dynamic).min()
    print(f"onnxruntime's dynamic quantization, against onnxruntime: least cosine {least:.4f}")

    calibrated = burnish.build(
        model,
        device=device,
        optimization_level=0,
        int8=True,
        calibration=[_feed((sentence,)) for sentence in _CALIBRATION],
        calibration_method=args.method,
        layer_precisions=dict.fromkeys(args.float_layers, "float32"),
    )
    mean = _cosines(calibrated, model).mean()
    print(f"calibrated by {args.method}, against fp32: mean cosine {mean:.4f}")
    return 0 if min(least, mean) >= _LEAST_COSINE else 1


if __name__ == "__main__":
    sys.exit(main())
