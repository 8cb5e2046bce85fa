"""Ten models that each stress something else: video, speech, segmentation, language, diffusion."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from workloads.zoo.entry import Call, Entry, Example, field, hugging_face, images, vision


def r3d_18_b8(tiny: bool) -> Example:
    return vision("r3d_18"), [torch.randn((2, 3, 4, 32, 32) if tiny else (8, 3, 16, 112, 112))]


def wav2vec2_base_b4(tiny: bool) -> Example:
    model = hugging_face("Wav2Vec2Model", "Wav2Vec2Config", num_hidden_layers=1 if tiny else 12)
    nn.utils.parametrize.remove_parametrizations(model.encoder.pos_conv_embed.conv, "weight")
    return field(model), [torch.randn((1, 8000) if tiny else (4, 160000))]


def segformer_b2_b4(tiny: bool) -> Example:
    model = hugging_face(
        "SegformerForSemanticSegmentation",
        "SegformerConfig",
        hidden_sizes=[64, 128, 320, 512],
        depths=[1] * 4 if tiny else [3, 4, 6, 3],
        decoder_hidden_size=768,
        num_labels=150,
    )
    return field(model, "logits"), images(tiny, 4, 512)


def sam_vit_b_b1(tiny: bool) -> Example:
    small = {"num_hidden_layers": 2, "global_attn_indexes": [1], "image_size": 256} if tiny else {}
    model = hugging_face("SamVisionModel", "SamVisionConfig", initializer_range=0.02, **small)
    return field(model), images(False, 1, model.config.image_size)


def deberta_v3_b16(tiny: bool) -> Example:
    model = hugging_face(
        "DebertaV2Model",
        "DebertaV2Config",
        hidden_size=768,
        num_hidden_layers=1 if tiny else 12,
        num_attention_heads=12,
        intermediate_size=3072,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        position_biased_input=False,
        vocab_size=30000,
    )
    ids = torch.randint(1, 30000, (2, 16) if tiny else (16, 256))
    return field(model), [ids, torch.ones_like(ids)]


def bilstm_b16(tiny: bool) -> Example:
    model = Call(nn.LSTM(256, 512, 2, bidirectional=True), lambda m, x: m(x)[0])
    return model, [torch.randn(4 if tiny else 200, 16, 256)]


def _llama(tiny: bool) -> nn.Module:
    return hugging_face(
        "LlamaForCausalLM",
        "LlamaConfig",
        hidden_size=256 if tiny else 2048,
        intermediate_size=512 if tiny else 8192,
        num_hidden_layers=1 if tiny else 16,
        num_attention_heads=4 if tiny else 32,
        num_key_value_heads=2 if tiny else 8,
        head_dim=64,
        vocab_size=1000 if tiny else 128256,
        tie_word_embeddings=True,
        max_position_embeddings=8192,
    )


def llama_1b_prefill_2048(tiny: bool) -> Example:
    model = Call(_llama(tiny), lambda m, ids: m(ids, use_cache=False, logits_to_keep=1).logits)
    return model, [torch.randint(0, 1000, (1, 16 if tiny else 2048))]


def llama_1b_decode_1024(tiny: bool) -> Example:
    import transformers

    def step(m: nn.Module, ids: Tensor, mask: Tensor, at: Tensor, *past: Tensor) -> object:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = m(ids, attention_mask=mask, position_ids=at, past_key_values=cache).logits
        return (logits, *(t for layer in cache.layers for t in (layer.keys, layer.values)))

    model, length = _llama(tiny), 1023
    heads, layers = model.config.num_key_value_heads, model.config.num_hidden_layers
    past = [torch.randn(1, heads, length, 64) for _ in range(2 * layers)]
    mask = torch.ones(1, length + 1, dtype=torch.int64)
    return Call(model, step), [torch.tensor([[5]]), mask, torch.tensor([[length]]), *past]


class _RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x: Tensor) -> Tensor:
        factor = torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)
        return (x * factor).to(x.dtype) * self.weight


class _DitBlock(nn.Module):
    """A single-stream block of a diffusion transformer, with normalised and rotated q and k."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.modulate = nn.Linear(width, 3 * width)
        self.inner = nn.Linear(width, 7 * width)
        self.outer = nn.Linear(5 * width, width)
        self.q_norm, self.k_norm = _RmsNorm(128), _RmsNorm(128)

    def forward(self, x: Tensor, condition: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def rotate(t: Tensor) -> Tensor:
            even, odd = t.unflatten(-1, (-1, 2)).unbind(-1)
            return t * cos + torch.stack([-odd, even], -1).flatten(3) * sin

        shift, scale, gate = self.modulate(F.silu(condition))[:, None].chunk(3, -1)
        inner = self.inner(F.layer_norm(x, (self.width,)) * (1 + scale) + shift)
        *qkv, wide = inner.split([self.width] * 3 + [4 * self.width], -1)
        q, k, v = (t.unflatten(-1, (-1, 128)).transpose(1, 2) for t in qkv)
        mixed = F.scaled_dot_product_attention(rotate(self.q_norm(q)), rotate(self.k_norm(k)), v)
        both = [mixed.transpose(1, 2).flatten(2), F.gelu(wide, approximate="tanh")]
        return x + gate * self.outer(torch.cat(both, -1))


def dit_4608_tokens(tiny: bool) -> Example:
    width, tokens = (256, 16) if tiny else (3072, 4608)

    def call(blocks: nn.ModuleList, x: Tensor, *rest: Tensor) -> Tensor:
        for block in blocks:
            x = block(x, *rest)
        return x

    angle = torch.randn(tokens, 128)
    model = Call(nn.ModuleList(_DitBlock(width) for _ in range(4)), call)
    return model, [torch.randn(1, tokens, width), torch.randn(1, width), angle.cos(), angle.sin()]


def unet3d_128(tiny: bool) -> Example:
    def pair(given: int, made: int, stride: int) -> nn.Module:
        stages = nn.Sequential()
        for channels, step in ((given, stride), (made, 1)):
            stages.append(nn.Conv3d(channels, made, 3, step, 1))
            stages.extend([nn.InstanceNorm3d(made, affine=True), nn.LeakyReLU()])
        return stages

    def call(m: nn.ModuleDict, x: Tensor) -> Tensor:
        skips = [x := stage(x) for stage in m["down"]]
        for up, stage, skip in zip(m["up"], m["join"], skips[-2::-1], strict=True):
            x = stage(torch.cat([up(x), skip], 1))
        return m["head"](x)

    steps = [(256, 128), (128, 64), (64, 32)]
    parts = {
        "down": nn.ModuleList([pair(1, 32, 1), *(pair(b, a, 2) for a, b in steps[::-1])]),
        "up": nn.ModuleList(nn.ConvTranspose3d(a, b, 2, 2) for a, b in steps),
        "join": nn.ModuleList(pair(a, b, 1) for a, b in steps),
        "head": nn.Conv3d(32, 3, 1),
    }
    return Call(nn.ModuleDict(parts), call), [torch.randn(1, 1, *[16 if tiny else 128] * 3)]


ENTRIES = (
    Entry(bilstm_b16),
    Entry(unet3d_128),
    Entry(llama_1b_prefill_2048, large=True),
    Entry(segformer_b2_b4),
    Entry(dit_4608_tokens, large=True),
    Entry(sam_vit_b_b1, capturable=False),
    Entry(r3d_18_b8),
    Entry(llama_1b_decode_1024, large=True),
    Entry(deberta_v3_b16, capturable=False),
    Entry(wav2vec2_base_b4),
)
