"""Tiny language models with random weights, and what transformers generates from them."""

import fcntl
import hashlib
import importlib.metadata
import os
from functools import cache
from pathlib import Path

import pytest

import burnish

END, START = 256, 257
VOCABULARY = 264
LANGUAGES = {"<|en|>": 258, "<|de|>": 259}
CONTEXT = 300
TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}<assistant>"

_TOKENS = {
    "vocab_size": VOCABULARY,
    "bos_token_id": START,
    "eos_token_id": END,
    "pad_token_id": END,
}
# Weights this large make each token depend on all those before it.
_ROTARY = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
    "initializer_range": 0.3,
}
_TWO_STACKS = {
    "d_model": 32,
    "init_std": 0.3,
    "decoder_start_token_id": START,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
}
DECODERS = {
    "gpt2": {
        "n_embd": 32,
        "n_layer": 1,
        "n_head": 2,
        "n_positions": CONTEXT,
        "initializer_range": 0.3,
    },
    "llama": _ROTARY | {"num_hidden_layers": 2},
    "qwen3": _ROTARY | {"head_dim": 16},
    "gemma2": _ROTARY
    | {"num_hidden_layers": 2, "head_dim": 8, "sliding_window": 4, "tie_word_embeddings": False},
    "phi3": _ROTARY | {"sliding_window": 6, "partial_rotary_factor": 0.5},
}
ENCODER_DECODERS = {
    "t5": {
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 48,
        "num_layers": 1,
        "num_heads": 2,
        "initializer_factor": 3.0,
        "feed_forward_proj": "gated-gelu",
        "decoder_start_token_id": START,
    },
    "bart": _TWO_STACKS | {"max_position_embeddings": 64, "forced_eos_token_id": None},
}
_WHISPER = _TWO_STACKS | {
    "num_mel_bins": 8,
    "max_source_positions": 50,
    "max_target_positions": 40,
    "begin_suppress_tokens": None,
}


def transformers():
    return pytest.importorskip("transformers")


def write_tokenizer(folder):
    """A token for each byte, so that most characters beyond ASCII span several."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    bytewise = Tokenizer(models.BPE({symbol: n for n, symbol in enumerate(alphabet)}, []))
    bytewise.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = decoders.ByteLevel()
    bytewise.add_special_tokens(["<end>", "<start>", *LANGUAGES, "<a>", "<b>", "<c>", "<d>"])
    wrapped = transformers().PreTrainedTokenizerFast(
        tokenizer_object=bytewise, eos_token="<end>", chat_template=TEMPLATE
    )
    wrapped.save_pretrained(folder)
    return wrapped


@cache
def model_of(family):
    import torch

    library = transformers()
    settings = (DECODERS | ENCODER_DECODERS | {"whisper": _WHISPER})[family]
    kind = library.AutoModelForCausalLM if family in DECODERS else library.AutoModelForSeq2SeqLM
    kind = library.AutoModelForSpeechSeq2Seq if family == "whisper" else kind
    torch.manual_seed(0)
    config = library.AutoConfig.for_model(family, **_TOKENS | settings)
    model = kind.from_config(config, attn_implementation="eager").eval()
    # With tied embeddings and plain norms, a random model mostly repeats its last token.
    for name, weight in model.named_parameters():
        if weight.dim() == 1 and name.endswith("weight"):
            weight.data.normal_()
    if family == "whisper":
        model.generation_config = library.GenerationConfig(
            **{name: token for name, token in _TOKENS.items() if name != "vocab_size"},
            decoder_start_token_id=START,
            is_multilingual=True,
            lang_to_id=LANGUAGES,
            task_to_id={"transcribe": 260, "translate": 261},
            no_timestamps_token_id=263,
            forced_decoder_ids=[[1, None], [2, 260]],
            suppress_tokens=list(range(START, VOCABULARY)),
            begin_suppress_tokens=[END],
        )
    return model


@cache
def cache_folder():
    """An export takes seconds, so it is kept for as long as all that decides it is the same."""
    sources = [Path(__file__), Path(burnish.__file__).parent / "_generate" / "export.py"]
    versions = [
        importlib.metadata.version(name) for name in ("torch", "transformers", "onnxscript")
    ]
    key = hashlib.sha256(repr([versions, *map(Path.read_bytes, sources)]).encode()).hexdigest()
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return caches / "burnish-tests" / f"language-models-{key[:16]}"


def checkpoint(family):
    """Its folder. With BURNISH_CACHE_DIR at `cache_folder`, it is exported once for all workers."""
    folder = cache_folder() / family
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            model_of(family).save_pretrained(folder)
            write_tokenizer(folder)
            if family == "whisper":
                extractor = transformers().WhisperFeatureExtractor(feature_size=8, chunk_length=1)
                extractor.save_pretrained(folder)
            assert burnish.Generator(folder, device="reference").engine
            (folder / "done").touch()
    return folder


def expected_tokens(family, prompt, **settings):
    import torch

    ids = torch.tensor([prompt])
    whole = model_of(family).generate(ids, attention_mask=torch.ones_like(ids), **settings)
    return whole[0, len(prompt) if family in DECODERS else 1 :].tolist()
