"""Runs real programs as they are, and again with one line changed, and compares the results.

    python -m workloads.programs [NAME...] [--device cuda]

All but `diffusers` download a small model from Hugging Face. Nothing may be left to PyTorch or to
onnxruntime's own provider.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import burnish

TOLERANCE = 1e-3
TEXTS = [
    "A fine film.",
    "It was far too long, and I left before the end.",
    "Not bad at all, really",
]
# Each program yields its results before the change, and then after it.
Program = Callable[[str], Iterator[Any]]


def _pipeline(device: str) -> Iterator[Any]:
    from transformers import pipeline

    model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    classify = pipeline("text-classification", model, device=device)

    def scores() -> list[float]:
        answers = classify(TEXTS, function_to_apply="none")
        return [each["score"] * (each["label"] == "POSITIVE" or -1) for each in answers]

    yield scores()
    classify.model = burnish.compile(classify.model, fallback=False)
    yield scores()


def _sentence_transformers(device: str) -> Iterator[Any]:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device=device)
    yield model.encode(TEXTS * 3, batch_size=4)
    model[0].compile(backend="burnish", options={"fallback": False})
    yield model.encode(TEXTS * 3, batch_size=4)


def _diffusers(device: str) -> Iterator[Any]:
    from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel

    torch.manual_seed(0)
    unet = UNet2DModel(
        sample_size=16,
        block_out_channels=(16, 32),
        layers_per_block=1,
        norm_num_groups=8,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    pipe = DDIMPipeline(unet.eval(), DDIMScheduler()).to(device)
    pipe.set_progress_bar_config(disable=True)

    def images() -> Any:
        return pipe(2, torch.manual_seed(1), num_inference_steps=4, output_type="np").images

    yield images()
    pipe.unet = burnish.compile(pipe.unet, fallback=False)
    yield images()


def _piper(device: str) -> Iterator[Any]:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    import burnish.onnxruntime

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    files = [hf_hub_download("rhasspy/piper-voices", each) for each in (name, f"{name}.json")]

    def speech() -> Any:
        without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
        chunks = PiperVoice.load(*files).synthesize(" ".join(TEXTS), without_noise)
        return np.concatenate([chunk.audio_float_array for chunk in chunks])

    yield speech()
    number = "cpu" if device == "cpu" else torch.device(device).index or 0
    burnish.onnxruntime.register(always=True, whole_graph=True, tf32=False, device_id=number)
    yield speech()


PROGRAMS: dict[str, Program] = {
    "pipeline": _pipeline,
    "sentence-transformers": _sentence_transformers,
    "diffusers": _diffusers,
    "piper": _piper,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PROGRAMS))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    verdicts = []
    for name in args.names or PROGRAMS:
        before, after = map(np.asarray, PROGRAMS[name](args.device))
        error = np.linalg.norm(after - before) / np.linalg.norm(before)
        verdicts.append(error <= TOLERANCE)
        print(f"{'ok    ' if verdicts[-1] else 'FAILED'} {name:22} error {error:.1e}", flush=True)
    print(f"{sum(verdicts)} passed, {len(verdicts) - sum(verdicts)} failed")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
