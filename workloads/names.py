"""The names of the workloads, for code that runs without PyTorch."""

# These can also be exported with --dynamo.
NETWORKS = ("resnet50", "bert_base", "vit_b16", "sam_xl1_encoder")
# These have seeded weights, and a tiny form.
SEEDED = (
    *NETWORKS,
    "yolo",
    "detr_r50",
    "convnext_t",
    "diffusion_unet",
    "bart_beam_search",
    "qdq_transformer",
    "qdq_transformer_plain",
    "resnet50_qdq",
    "bert_base_qdq",
    "bert_base_fp8",
)
# The zoo's, which have one shape each.
WIDE = (
    "bilstm_b16",
    "unet3d_128",
    "llama_1b_prefill_2048",
    "segformer_b2_b4",
    "dit_4608_tokens",
    "sam_vit_b_b1",
    "r3d_18_b8",
    "llama_1b_decode_1024",
    "deberta_v3_b16",
    "wav2vec2_base_b4",
)
FURTHER = (
    "swin_t_b32",
    "efficientnet_b0_b32",
    "densenet121_b32",
    "deeplabv3_r50_b4",
    "mobilevit_s_b32",
    "whisper_base_encoder_b4",
    "t5_base_encoder_b8",
    "gpt2_b4",
    "depth_anything_s_b4",
    "hifigan_b4",
)
PRETRAINED = (
    "minilm",
    "resnet18",
    "detr",
    "mask_rcnn",
    "whisper",
    "t5_small",
    "flan_t5_small",
    "flan_t5_base",
)
