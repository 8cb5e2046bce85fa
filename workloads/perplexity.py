"""Prints the perplexity of a decoder that onnxruntime-genai's builder wrote, for each weight_bits.

The text is the start of the Python language reference that comes with the interpreter.
"""

import argparse
import json
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer

import burnish

WINDOW = 512


def perplexity(engine: burnish.Engine, windows: list[list[int]], config: dict[str, int]) -> float:
    empty = np.zeros((1, config["num_key_value_heads"], 0, config["head_size"]), np.float32)
    losses = []
    for tokens in windows:
        ids = np.array([tokens], np.int64)
        feed = {each.name: empty for each in engine.inputs if each.name.startswith("past")}
        logits = engine.run({**feed, "input_ids": ids, "attention_mask": np.ones_like(ids)})
        scores = logits["logits"][0, :-1]
        scores = scores - scores.max(1, keepdims=True)
        losses.append(np.log(np.exp(scores).sum(1)) - scores[range(len(scores)), tokens[1:]])
    return float(np.exp(np.mean(losses, dtype=np.float64)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--bits", type=int, nargs="+", default=[0, 8, 4])
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens each")
    parser.add_argument("--exact", action="store_true", help="never round the data: tf32=False")
    arguments = parser.parse_args()
    folder = arguments.folder
    config = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    text = "\n".join(topics[name] for name in sorted(topics))
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    windows = [tokens[i * WINDOW : (i + 1) * WINDOW] for i in range(arguments.windows)]
    for bits in arguments.bits:
        options = {"weight_bits": bits, "tf32": not arguments.exact}
        engine = burnish.build(folder / "model.onnx", device="cpu", **options)
        print(f"weight_bits={bits}: {perplexity(engine, windows, config):.3f}", flush=True)


if __name__ == "__main__":
    main()
