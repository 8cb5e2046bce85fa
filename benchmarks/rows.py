"""What is measured, and the recorded times of the peer."""

from dataclasses import dataclass
from pathlib import Path

SEQUENCE_LENGTH = 128


@dataclass(frozen=True)
class Row:
    model: str
    batch: int
    # As the tool's flags spell it.
    precision: str
    # The most that an output may differ from onnxruntime's, relative to its norm.
    tolerance: float
    # The fastest of PyTorch 2.11's modes on an H100, from torch_peer.py.
    recorded_peer_ms: float | None = None
    # The lowest peak of device memory among those modes.
    recorded_peer_mib: float | None = None

    @property
    def name(self) -> str:
        return f"{self.model}:{self.batch}"

    def folder(self, work: Path) -> Path:
        return work / self.model / f"batch{self.batch}-{self.precision}"


GPU_ROWS = (
    Row("resnet50", 1, "fp16", 0.01, 0.425),
    Row("resnet50", 8, "fp16", 0.01, 0.679),
    Row("resnet50", 128, "fp16", 0.01, 5.60),
    Row("bert_base", 1, "fp16", 0.01, 0.539),
    Row("bert_base", 8, "fp16", 0.01, 0.798),
    Row("bert_base", 128, "fp16", 0.01, 7.29),
    Row("vit_b16", 1, "fp16", 0.01, 0.572),
    Row("vit_b16", 32, "fp16", 0.01, 3.09),
    Row("sam_xl1_encoder", 1, "bf16", 0.08, 2.88),
    Row("sam_xl1_encoder", 4, "bf16", 0.08, 8.56),
)
# Models that the kernels were not designed around, each at a small and a large batch.
GENERAL_ROWS = (
    Row("yolo", 1, "fp16", 0.01, 0.629, 40),
    Row("yolo", 16, "fp16", 0.01, 2.920, 320),
    Row("detr_r50", 1, "fp16", 0.01, 1.461, 182),
    Row("detr_r50", 8, "fp16", 0.01, 4.794, 528),
    Row("convnext_t", 1, "fp16", 0.01, 0.538, 95),
    Row("convnext_t", 32, "fp16", 0.01, 2.170, 242),
    Row("diffusion_unet", 2, "fp16", 0.01, 2.255, 346),
    Row("diffusion_unet", 8, "fp16", 0.01, 6.723, 600),
)
CPU_ROWS = tuple(
    Row(model, batch, "fp32", 1e-4) for model in ("resnet50", "bert_base") for batch in (1, 8)
)
# The smallest, usual and largest leading sizes of each model's one engine for many shapes.
DYNAMIC_RANGES: dict[str, tuple[tuple[int, ...], ...]] = {
    "resnet50": ((1,), (8,), (128,)),
    "bert_base": ((1, 1), (8, SEQUENCE_LENGTH), (128, 512)),
    "vit_b16": ((1,), (8,), (128,)),
    "sam_xl1_encoder": ((1,), (2,), (4,)),
    "yolo": ((1,), (4,), (16,)),
    "detr_r50": ((1,), (2,), (8,)),
    "convnext_t": ((1,), (8,), (128,)),
    "diffusion_unet": ((1,), (2,), (8,)),
}
