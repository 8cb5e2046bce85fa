"""Exports of published architectures that use much of ONNX: detection and speech."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from workloads import samples, to_onnx
from workloads.cases import Case


class NamedOutputs(nn.Module):
    """Calls a Hugging Face model with named inputs, and returns some of its outputs as a tuple."""

    def __init__(
        self, model: nn.Module, inputs: to_onnx.Signature, outputs: to_onnx.Signature
    ) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(results[name] for name in self.outputs)


def _detr() -> Case:
    from transformers import DetrForObjectDetection

    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    inputs = {"pixel_values": ("batch", "channels", "height", "width")}
    outputs = {"logits": ("batch",), "pred_boxes": ("batch",)}
    images = [samples.images(2, 256, seed=1), samples.images(1, 320, seed=2)[:, :, :200]]
    return Case(
        about="facebook/detr-resnet-50, with every axis of its image dynamic and no profile.",
        flags=["--noTF32"],
        rel_l2=1e-4,
        model=to_onnx.with_torchscript(
            NamedOutputs(model, inputs, outputs).eval(), images[:1], inputs, outputs
        ),
        feeds=[{"pixel_values": image.contiguous().numpy()} for image in images],
    )


def _whisper() -> Case:
    from transformers import WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration.from_pretrained(
        "openai/whisper-tiny", attn_implementation="eager"
    )
    inputs = {"input_features": ("batch",), "decoder_input_ids": ("batch", "length")}
    outputs = {"logits": ("batch", "length")}
    generator = torch.Generator().manual_seed(0)
    examples = [
        (
            torch.randn(batch, 80, 3000, generator=generator) / 2,
            torch.randint(50000, (batch, length), generator=generator),
        )
        for batch, length in ((2, 5), (1, 9))
    ]
    return Case(
        about="openai/whisper-tiny: the encoder and one pass of the decoder.",
        flags=["--noTF32"],
        rel_l2=1e-4,
        model=to_onnx.with_torchscript(
            NamedOutputs(model, inputs, outputs).eval(), examples[0], inputs, outputs
        ),
        feeds=[dict(zip(inputs, map(Tensor.numpy, pair), strict=True)) for pair in examples],
    )


def mask_rcnn(
    min_size: int = 192, max_size: int = 256, proposals: int = 100, detections: int = 10
) -> Case:
    from torchvision.models.detection import maskrcnn_resnet50_fpn

    torch.manual_seed(0)
    model = maskrcnn_resnet50_fpn(
        weights=None,
        weights_backbone=None,
        num_classes=5,
        min_size=min_size,
        max_size=max_size,
        rpn_post_nms_top_n_test=proposals,
        box_detections_per_img=detections,
    ).eval()
    # Untrained scores are so alike that rounding would decide their order.
    nn.init.normal_(model.rpn.head.cls_logits.weight, std=0.05)
    for norm in (m for m in model.modules() if isinstance(m, nn.BatchNorm2d)):
        nn.init.constant_(norm.weight, 0.7)
    images = [samples.images(1, size, seed=size).sigmoid() for size in (160, 224)]
    outputs = dict.fromkeys(("boxes", "labels", "scores", "masks"), ("detections",))
    return Case(
        about="torchvision's Mask R-CNN with random weights, on images in which it finds boxes.",
        flags=["--noTF32"],
        rel_l2=1e-3,
        model=to_onnx.with_torchscript(
            model, images[:1], {"images": ("batch", "channels", "height", "width")}, outputs
        ),
        feeds=[{"images": image.numpy()} for image in images],
    )


REAL_EXPORTS: dict[str, Callable[[], Case]] = {
    "detr": _detr,
    "mask_rcnn": mask_rcnn,
    "whisper": _whisper,
}
