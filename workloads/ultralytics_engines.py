"""Has unchanged Ultralytics export a YOLO model as an engine, and checks it against PyTorch.

    burnish as-tensorrt -- python -m workloads.ultralytics_engines [CASE...]

It needs a GPU, and the packages ultralytics and onnxslim.
"""

import argparse
import os
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision.ops import box_iou

from workloads.weights import fit_batch_norms, randomize

SIZE = 320
CONFIDENCE = 0.25
# Of the raw output, by its norm. Without half, engines use TF32, which has as few digits.
TOLERANCE = 0.01
# Rounding may move a box across the threshold of confidence or of overlap.
LEAST_MATCHED = 0.9
FEWEST_BOXES = 10


@dataclass(frozen=True)
class Case:
    export: dict[str, Any]
    # Batch, height and width.
    shapes: list[tuple[int, int, int]] = field(default_factory=lambda: [(1, SIZE, SIZE)])


CASES = {
    "plain": Case({}),
    "half": Case({"half": True}),
    "dynamic": Case({"dynamic": True, "batch": 2}, [(2, SIZE, SIZE), (1, 192, SIZE)]),
    "nms": Case({"nms": True}),
}


def make_images(batch: int, height: int, width: int) -> NDArray[np.uint8]:
    """Blocks of colour, so that places differ at every scale."""
    rng = np.random.default_rng(height + width)
    layers = [
        rng.integers(0, 85, (batch, height // size, width // size, 3))
        .repeat(size, 1)
        .repeat(size, 2)
        for size in (2, 8, 32)
    ]
    return np.sum(layers, axis=0).astype(np.uint8)


def to_tensor(images: NDArray[np.uint8]) -> Tensor:
    """As Ultralytics does: from BGR to RGB, channels first, from 0 to 1."""
    return torch.from_numpy(images).flip(-1).permute(0, 3, 1, 2).contiguous() / 255


@torch.no_grad()
def save_random_model(path: Path) -> None:
    """YOLO11-n, with weights that put one anchor in thirty above the threshold of confidence."""
    from ultralytics import YOLO

    yolo = YOLO("yolo11n.yaml")
    model = yolo.model
    head = model.model[-1]
    bins = {name: value.clone() for name, value in head.dfl.state_dict().items()}
    # Larger gains make the network chaotic: rounding alone then moves its scores by 2%.
    randomize(model, {"*.bn.weight": 0.5})
    head.dfl.load_state_dict(bins)
    sample = to_tensor(make_images(4, SIZE, SIZE))
    fit_batch_norms(model, [sample])
    logits = model(sample)[0][:, 4:].amax(1).logit()
    for branch in head.cv3:
        branch[-1].bias += torch.tensor(CONFIDENCE).logit() - logits.quantile(29 / 30)
    yolo.save(path)


def relative_error(got: Tensor, want: Tensor) -> float:
    assert got.shape == want.shape, f"the shape is {got.shape}, and should be {want.shape}"
    return float((got.float() - want).norm() / want.norm())


def count_matches(got: Tensor, want: Tensor) -> int:
    """Each row is a box's corners, its confidence and its class."""
    alike = box_iou(want[:, :4], got[:, :4]) > 0.95
    alike &= (want[:, None, 4] - got[None, :, 4]).abs() < 0.02
    alike &= want[:, None, 5] == got[None, :, 5]
    return int(alike.any(1).sum())


@torch.no_grad()
def check(name: str, case: Case, folder: Path) -> bool:
    from ultralytics import YOLO

    weights = folder / f"{name}.pt"
    save_random_model(weights)
    path = YOLO(weights).export(format="engine", imgsz=SIZE, device=0, **case.export)
    ours, theirs = YOLO(path, task="detect"), YOLO(weights)
    passed = True
    for shape in case.shapes:
        images = make_images(*shape)
        options = {"imgsz": SIZE, "conf": CONFIDENCE, "device": 0, "verbose": False}
        results = [
            model.predict(list(images), batch=shape[0], **options) for model in (ours, theirs)
        ]
        pairs = [(got.boxes.data, want.boxes.data) for got, want in zip(*results)]
        matched = sum(count_matches(*pair) for pair in pairs)
        found, wanted = (sum(map(len, side)) for side in zip(*pairs))
        passed &= wanted >= FEWEST_BOXES and matched >= LEAST_MATCHED * max(found, wanted)
        report = f"{name} {shape}: {found} boxes, {matched} of PyTorch's {wanted} matched"

        x = to_tensor(images).cuda()
        backend = ours.predictor.model
        got, want = backend(x.half() if backend.fp16 else x), theirs.predictor.model(x)[0]
        if case.export.get("nms"):
            # The raw output is the boxes, padded with zeros.
            passed &= int((got[0, :, 4] > 0).sum()) == found and not got[0, found:].any()
        else:
            errors = [relative_error(got[:, part], want[:, part]) for part in np.s_[:4, 4:]]
            passed &= max(errors) <= TOLERANCE
            report += "; raw errors {:.1e} in boxes and {:.1e} in scores".format(*errors)
        print(report, flush=True)
    print("PASS" if passed else "FAIL", name, flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    chosen = parser.parse_args().cases or list(CASES)
    if unknown := set(chosen) - set(CASES):
        parser.error(f"there is no case {min(unknown)!r}")
    torch.backends.cudnn.allow_tf32 = False
    with tempfile.TemporaryDirectory() as folder:
        # Ultralytics reads these as it is imported.
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=folder)
        verdicts = [check(name, CASES[name], Path(folder)) for name in chosen]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
