"""Between text and tokens."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from burnish._error import Error
from burnish._generate.files import matching
from burnish._generate.libraries import library, loading, reported_as

Messages = Sequence[Mapping[str, Any]]

_VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "*.model")
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
# Tidying takes spaces out of patterns that are shorter than this.
_TIDIED_LENGTH = 8


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        remedy = "put the model's tokenizer.json there, or name a tokenizer"
        # Given a config alone, transformers makes up an empty one.
        if not matching(folder, _VOCABULARIES):
            raise Error(f"{folder} has no tokenizer", remedy)
        transformers = library("transformers", "a tokenizer")
        with loading(f"the tokenizer in {folder} cannot be loaded", remedy):
            self._library = transformers.AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False, local_files_only=True
            )
            spaced = self._library.encode("a , b .", add_special_tokens=False)
            self.tidies: bool = self._library.decode(spaced) != self._library.decode(
                spaced, clean_up_tokenization_spaces=False
            )

    def encode(self, text: str, special: bool = True) -> list[int]:
        with reported_as("the prompt cannot be split into tokens", "give valid Unicode text"):
            text.encode()
            return list(self._library.encode(text, add_special_tokens=special, verbose=False))

    def encode_chat(self, messages: Messages) -> list[int]:
        if not self._library.chat_template:
            raise Error("the model has no chat template", "give a plain prompt, without chat")
        with reported_as("the chat template cannot be applied", "check the messages' roles"):
            text = self._library.apply_chat_template(
                [dict(each) for each in messages], add_generation_prompt=True, tokenize=False
            )
        return self.encode(text, special=False)

    def decode(self, tokens: Sequence[int]) -> str:
        """Without special tokens, and not tidied."""
        return str(
            self._library.decode(
                tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
        )

    def tidy(self, text: str) -> str:
        return str(self._library.clean_up_tokenization(text)) if self.tidies else text


class TextStream:
    """Turns tokens into pieces of text that later tokens cannot change.

    So it holds back a character that is incomplete, and whatever may be the start of a stop string.
    """

    def __init__(self, tokenizer: Tokenizer, before: Sequence[int], stops: Sequence[str]) -> None:
        self._tokenizer, self._stops = tokenizer, stops
        # A token's text depends on those before it, so the last piece's are decoded again.
        self._before = list(before)
        self._pending: list[int] = []
        self._text = ""
        self._given = 0
        self.has_stopped = False

    def _decode_pending(self, is_last: bool) -> None:
        known = len(self._tokenizer.decode(self._before))
        piece = self._tokenizer.decode(self._before + self._pending)[known:]
        if piece and (is_last or not piece.endswith(_INCOMPLETE)):
            self._text += piece
            self._before, self._pending = self._pending, []

    def _held_for_stops(self, text: str) -> int:
        starts = (stop[:size] for stop in self._stops for size in range(1, len(stop)))
        return max((len(start) for start in starts if text.endswith(start)), default=0)

    def add(self, tokens: Sequence[int], is_last: bool) -> str:
        self._pending += tokens
        self._decode_pending(is_last)
        text = self._tokenizer.tidy(self._text)
        found = [at for stop in self._stops if (at := text.find(stop, self._given)) >= 0]
        self.has_stopped = bool(found)
        end = min(found, default=len(text))
        if not found and not is_last:
            end = max(end - _TIDIED_LENGTH * self._tokenizer.tidies, 0)
            end -= self._held_for_stops(text[:end])
        piece, self._given = text[self._given : end], max(end, self._given)
        return piece
