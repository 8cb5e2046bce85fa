"""From prompts to what the encoder and the decoder read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from burnish._error import Error
from burnish._generate.config import Config
from burnish._generate.text import Tokenizer


@dataclass
class Request:
    tokens: list[int]
    source: list[int] = field(default_factory=list)
    features: NDArray[np.float32] | None = None
    # The tokens that the new text continues, which may decide whether it starts with a space.
    before: list[int] = field(default_factory=list)


def is_conversation(prompt: object) -> bool:
    return isinstance(prompt, Sequence) and bool(prompt) and isinstance(prompt[0], Mapping)


def token_request(tokens: list[int], config: Config) -> Request:
    if config.is_speech:
        raise Error("the model transcribes speech, and takes no prompt", "give it audio")
    first = config.token("bos_token_id")
    if not config.has_encoder:
        return Request(tokens or ([] if first is None else [first]))
    start = config.token("decoder_start_token_id")
    if start is None and first is None:
        raise Error("the model has no decoder_start_token_id", "add it to generation_config.json")
    return Request([first if start is None else start], tokens)


def text_request(prompt: Any, chat: bool, tokenizer: Tokenizer, config: Config) -> Request:
    if isinstance(prompt, str) and not chat:
        request = token_request(tokenizer.encode(prompt), config)
        request.before = [] if config.has_encoder else request.tokens
        return request
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not is_conversation(messages):
        remedy = "give it audio" if config.is_speech else "give text, or a list of messages"
        raise Error(f"{prompt!r:.60} is no prompt", remedy)
    return token_request(tokenizer.encode_chat(messages), config)
