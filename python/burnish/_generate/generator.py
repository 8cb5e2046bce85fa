import filecmp
import functools
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, overload

from burnish import _native
from burnish._build import checked_device
from burnish._engine import Device, Engine
from burnish._error import Error
from burnish._generate.config import Config
from burnish._generate.engines import BuildChoices, Engines, Sizes
from burnish._generate.files import SIDE_FILES, find_model, find_tokenizer, matching
from burnish._generate.requests import Request, is_conversation, text_request, token_request
from burnish._generate.run import GenerationReport, Run, text_pieces
from burnish._generate.search import make_search
from burnish._generate.speech import Audio, Floats, Speech
from burnish._generate.text import Messages, Tokenizer

Location = str | os.PathLike[str]


class Generator:
    """Generates text, or transcribes speech. Calls from several threads take turns.

    Args:
        model: A name on the Hugging Face hub; a folder with a checkpoint, or with an export of
            Optimum's or onnxruntime-genai's; or a decoder's ONNX file or engine.
        device: A GPU's number, or "cpu". By default GPU 0 if it is usable, or else the CPU.
        precision: What a GPU multiplies in: "fp32", "tf32", "fp16" or "bf16". By default, the type
            that the checkpoint is stored in.
        quantize: Holds the products' weights in 8 or 4 bits.
        context: The most tokens of a text, if that is to be less than the model takes.
        tokenizer: A folder or a name on the hub, for a model that has none beside it.
    """

    __module__ = "burnish"

    def __init__(
        self,
        model: Location,
        *,
        device: Device | None = None,
        precision: str | None = None,
        quantize: int | None = None,
        context: int | None = None,
        tokenizer: Location | None = None,
    ) -> None:
        choices = BuildChoices(checked_device(device), precision, quantize, context)
        files = find_model(os.fspath(model))
        self._folders = [files.folder]
        if tokenizer is not None:
            self._folders.append(find_tokenizer(os.fspath(tokenizer)))
        # A lone engine or ONNX file takes its settings from where the tokenizer is.
        described = [each for each in self._folders if any(each.glob("*config.json"))]
        self._described = (described or self._folders)[0]
        self._config = Config(self._described)
        self._engines = Engines(files, self._config, choices)
        self.report = GenerationReport()

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._folders[-1])

    @functools.cached_property
    def _speech(self) -> Speech:
        return Speech(self._described, self._config)

    @property
    def engine(self) -> Engine:
        """The decoder's. It is built, and a checkpoint exported, when it is first needed."""
        return self._engines.all()[0]

    @overload
    def generate(self, prompt: str | Messages | None = None, **settings: Any) -> str: ...
    @overload
    def generate(self, prompt: list[str] | list[Messages], **settings: Any) -> list[str]: ...
    def generate(self, prompt: Any = None, **settings: Any) -> str | list[str]:
        """The new text after a prompt, or a list of them after a list of prompts.

        A prompt is text, or a conversation: a list of dicts with a "role" and a "content". The
        settings are those of `stream`.
        """
        is_batch = isinstance(prompt, list | tuple) and not is_conversation(prompt)
        prompts = prompt if is_batch else [prompt]
        texts = [""] * len(prompts)
        with self._engines.lock:
            for index, piece in self._pieces(prompts, **settings):
                texts[index] += piece
        return texts if is_batch else texts[0]

    def stream(self, prompt: str | Messages | None = None, **settings: Any) -> Iterator[str]:
        """Gives the new text piece by piece. Beams give all of theirs at the end.

        A setting that is left out has the value in the model's generation_config.json.

        Args:
            chat: Takes the text as a user's message, and applies the model's template.
            max_tokens, min_tokens: How many are added. Where the model sets no limit, it is 256.
            temperature, top_k, top_p, min_p, seed: For sampling. A temperature of 0 takes the
                likeliest token.
            beams, length_penalty: For beam search.
            repetition_penalty, no_repeat_ngram: As in Hugging Face's `generate`.
            stop: A string, or several, before which the text ends.
            end_tokens: The tokens that end it, in place of the model's.
            audio: For a speech model: a file, or the samples of one channel at the model's rate.
            language, task: For a speech model, such as "de" and "translate".
        """
        return (piece for _, piece in self._pieces([prompt], **settings))

    def generate_tokens(self, prompts: Sequence[Sequence[int]], **settings: Any) -> list[list[int]]:
        """The new tokens of each prompt, with its end token. It needs no tokenizer."""
        search = make_search(self._config.generation, settings)
        try:
            requests = [token_request(list(prompt), self._config) for prompt in prompts]
        except TypeError:
            raise Error("a prompt is no list of tokens", "give a list of such lists") from None
        with self._engines.lock:
            self.report = GenerationReport()
            return Run(self._engines, requests, search, self.report).all_tokens()

    def forget(self) -> None:
        """Frees the cache, so that the next prompt is read whole."""
        self._engines.forget()

    def save(self, folder: Location, *, beams: int | None = None) -> None:
        """Writes the engines, with the tokenizer and the settings, as a model of its own.

        They take `context`, so many `beams`, and whatever the calls so far have needed.
        """
        target = Path(folder).expanduser()
        # The tokenizer's folder lends only what the model's lacks.
        sources = [path for each in self._folders[::-1] for path in matching(each, SIDE_FILES)]
        files = {path.name: path for path in sources}
        for path in matching(target, SIDE_FILES):
            if path.name not in files or not filecmp.cmp(path, files.pop(path.name), shallow=False):
                raise Error(f"{path} is not this model's", "save it to a folder of its own")
        self._engines.save(target, beams)
        for path in files.values():
            shutil.copyfile(path, target / path.name)

    def _pieces(
        self,
        prompts: Sequence[Any],
        chat: bool = False,
        stop: str | Sequence[str] | None = None,
        audio: Audio | None = None,
        language: str | None = None,
        task: str | None = None,
        **settings: Any,
    ) -> Iterator[tuple[int, str]]:
        search = make_search(self._config.generation, settings)
        stop = self._config.generation.get("stop_strings", []) if stop is None else stop
        stops: list[Any] = list(stop) if isinstance(stop, list | tuple) else [stop]
        if not all(isinstance(each, str) and each for each in stops):
            raise Error(f"the stop strings are {stop!r}", "give strings that are not empty")
        tokenizer = self._tokenizer
        if audio is None and language is None and task is None:
            groups: Any = [[text_request(each, chat, tokenizer, self._config) for each in prompts]]
        elif not self._config.is_speech:
            raise Error("the model does not take speech", "leave out the audio, language and task")
        elif audio is None or chat or list(prompts) != [None]:
            raise Error("the model transcribes speech, and takes no prompt", "give it audio alone")
        else:
            groups = self._speech_requests(audio, language, task, search.beams)
        self.report = report = GenerationReport()
        return (
            piece
            for requests in groups
            for piece in text_pieces(self._engines, requests, search, report, tokenizer, stops)
        )

    def _speech_requests(
        self, audio: Audio, language: str | None, task: str | None, beams: int
    ) -> Iterator[list[Request]]:
        """One window at a time. The first decides the language."""
        tokens: list[int] = []
        for features in self._speech.features(audio):
            with self._engines.lock:
                self._engines.ready_for(Sizes(0, 0, max(beams, 1)))
            choose = functools.partial(self._likeliest, features)
            tokens = tokens or self._speech.start_tokens(language, task, choose)
            yield [Request(tokens, features=features)]

    def _likeliest(self, features: Floats, start: int, among: list[int]) -> int:
        vocabulary = next(each.shape[-1] for each in self.engine.outputs if each.name == "logits")
        search, report = _native.Search(), GenerationReport()
        search.max_tokens = 1
        search.banned_at_start = list(set(range(vocabulary)).difference(among))
        run = Run(self._engines, [Request([start], features=features)], search, report)
        [[token]] = run.all_tokens()
        self.report.prompt_seconds += report.prompt_seconds
        return token
