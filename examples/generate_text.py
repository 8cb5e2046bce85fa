"""Generates text greedily from a model that Optimum exported, and compares it with PyTorch's.

    optimum-cli export onnx --model google-t5/t5-small --task text2text-generation-with-past t5
    python generate_text.py t5 "translate English to German: The house is small."

It takes an encoder with a merged decoder (T5, BART), or a lone decoder with a cache (GPT-2).
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from numpy.typing import NDArray

import burnish

Arrays = dict[str, NDArray[Any]]


class Decoder:
    """Feeds each step's `present` outputs back in as the next step's past."""

    def __init__(self, path: Path, constant_inputs: Arrays) -> None:
        self.engine = burnish.build(path, tf32=False)
        self.inputs = dict(constant_inputs)
        self.length = 0
        for info in self.engine.inputs:
            if info.name.startswith("past_key_values"):
                _, heads, _, size = info.shape
                self.inputs[info.name] = np.zeros((1, heads, 0, size), info.dtype)

    def next_logits(self, tokens: list[int]) -> NDArray[Any]:
        """`tokens` are those that the cache does not hold yet."""
        start, self.length = self.length, self.length + len(tokens)
        offered = self.inputs | {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, self.length), np.int64),
            "position_ids": np.arange(start, self.length)[None],
            "cache_position": np.arange(start, self.length),
            "use_cache_branch": np.array([start > 0]),
        }
        outputs = self.engine.run({info.name: offered[info.name] for info in self.engine.inputs})
        for name, value in outputs.items():
            # A merged decoder computes the encoder's keys and values only on its first step.
            if name.startswith("present") and (start == 0 or ".encoder." not in name):
                self.inputs[name.replace("present", "past_key_values")] = value
        logits: NDArray[Any] = outputs["logits"][0, -1]
        return logits


def generate(folder: Path, prompt: list[int], most: int) -> list[int]:
    config = transformers.AutoConfig.from_pretrained(folder)
    if config.is_encoder_decoder:
        ids = np.array([prompt])
        mask = np.ones_like(ids)
        encoder = burnish.build(folder / "encoder_model.onnx", tf32=False)
        states = encoder.run({"input_ids": ids, "attention_mask": mask})["last_hidden_state"]
        source = {"encoder_hidden_states": states, "encoder_attention_mask": mask}
        decoder = Decoder(folder / "decoder_model_merged.onnx", source)
        unread = [config.decoder_start_token_id]
    else:
        decoder = Decoder(folder / "model.onnx", {})
        unread = prompt
    forced = transformers.GenerationConfig.from_pretrained(folder).forced_bos_token_id
    tokens: list[int] = []
    while len(tokens) < most and config.eos_token_id not in tokens:
        best = int(decoder.next_logits(unread).argmax())
        unread = [best if tokens or forced is None else forced]
        tokens += unread
    return tokens


def generate_with_pytorch(name: str, prompt: list[int], most: int) -> list[int]:
    import torch

    has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    greedy = {"num_beams": 1, "do_sample": False, "min_length": 0, "no_repeat_ngram_size": 0}
    ids = kind.from_pretrained(name).generate(
        torch.tensor([prompt]), max_new_tokens=most, forced_eos_token_id=None, **greedy
    )
    tokens: list[int] = ids[0, 1 if has_encoder else len(prompt) :].tolist()
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="what optimum-cli wrote")
    parser.add_argument("text")
    parser.add_argument("--tokens", type=int, default=80, help="the most to generate")
    parser.add_argument("--compare", metavar="MODEL", help="the name that it was exported from")
    arguments = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.folder)
    prompt = tokenizer(arguments.text).input_ids
    tokens = generate(arguments.folder, prompt, arguments.tokens)
    print(tokenizer.decode(tokens, skip_special_tokens=True))
    if arguments.compare:
        expected = generate_with_pytorch(arguments.compare, prompt, arguments.tokens)
        if tokens != expected:
            sys.exit(f"PyTorch gives other tokens: {tokenizer.decode(expected)}")
        print(f"PyTorch gives the same {len(tokens)} tokens")


if __name__ == "__main__":
    main()
