"""PyTorch 2.11's figures from torch_peer.py, kept because compiling takes it minutes."""

from collections.abc import Sequence

from benchmarks.rows import Row

# By card and row, the time of the fastest mode.
MILLISECONDS = {
    "H100": {
        "resnet50:1": 0.425,
        "resnet50:8": 0.679,
        "resnet50:128": 5.60,
        "bert_base:1": 0.539,
        "bert_base:8": 0.798,
        "bert_base:128": 7.29,
        "vit_b16:1": 0.572,
        "vit_b16:32": 3.09,
        "sam_xl1_encoder:1": 2.88,
        "sam_xl1_encoder:4": 8.56,
        "yolo:1": 0.631,
        "yolo:16": 3.069,
        "detr_r50:1": 1.395,
        "detr_r50:8": 5.392,
        "convnext_t:1": 0.530,
        "convnext_t:32": 2.192,
        "diffusion_unet:2": 2.304,
        "diffusion_unet:8": 7.144,
    },
    "H200": {
        "resnet50:1": 0.390,
        "resnet50:8": 0.623,
        "resnet50:128": 5.03,
        "bert_base:1": 0.534,
        "bert_base:8": 0.754,
        "bert_base:128": 6.94,
        "vit_b16:1": 0.507,
        "vit_b16:32": 3.04,
        "sam_xl1_encoder:1": 2.72,
        "sam_xl1_encoder:4": 8.32,
        "yolo:1": 0.629,
        "yolo:16": 2.920,
        "detr_r50:1": 1.461,
        "detr_r50:8": 4.794,
        "convnext_t:1": 0.538,
        "convnext_t:32": 2.170,
        "diffusion_unet:2": 2.255,
        "diffusion_unet:8": 6.723,
        "bilstm_b16": 2.89,
        "unet3d_128": 3.95,
        "llama_1b_prefill_2048": 9.93,
        "segformer_b2_b4": 3.28,
        "dit_4608_tokens": 9.20,
        "sam_vit_b_b1": 4.56,
        "r3d_18_b8": 2.08,
        "llama_1b_decode_1024": 1.47,
        "deberta_v3_b16": 6.45,
        "wav2vec2_base_b4": 6.13,
    },
}
# The lowest peak of device memory among the modes, on an H100.
PEAK_MIB = {
    "resnet50:1": 88,
    "resnet50:8": 125,
    "resnet50:128": 593,
    "bert_base:1": 251,
    "bert_base:8": 266,
    "bert_base:128": 514,
    "vit_b16:1": 209,
    "vit_b16:32": 326,
    "sam_xl1_encoder:1": 564,
    "sam_xl1_encoder:4": 982,
    "yolo:1": 40,
    "yolo:16": 319,
    "detr_r50:1": 182,
    "detr_r50:8": 528,
    "convnext_t:1": 95,
    "convnext_t:32": 242,
    "diffusion_unet:2": 346,
    "diffusion_unet:8": 600,
}


def choose_card(rows: Sequence[Row], gpu: str) -> str:
    """A card on which all of `rows` were recorded, and `gpu` itself if possible. Else empty."""
    cards = [card for card, ms in MILLISECONDS.items() if all(row.name in ms for row in rows)]
    return max(cards, key=lambda card: card in gpu, default="")


def figures(row: Row, card: str) -> dict[str, str | float | None]:
    ms = MILLISECONDS[card][row.name]
    return {"peer_card": card, "peer_ms": ms, "peer_peak_mib": PEAK_MIB.get(row.name)}
