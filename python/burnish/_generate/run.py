"""Takes the loop through some requests."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from burnish import _native
from burnish._error import Error
from burnish._generate.engines import Engines, Sizes
from burnish._generate.requests import Request
from burnish._generate.search import room_for
from burnish._generate.text import TextStream, Tokenizer

# Further prompts wait their turn.
_MOST_ROWS = 16


@dataclass
class GenerationReport:
    """Of one call, summed over its prompts. The times leave out building the engines."""

    __module__ = "burnish"

    prompt_tokens: int = 0
    # Those of them that were still in the cache.
    reused_tokens: int = 0
    new_tokens: int = 0
    # Until the first new token, and for the others.
    prompt_seconds: float = 0
    step_seconds: float = 0
    # For each text: "end_token", "stop", "limit" or "context_full".
    ends: list[str] = field(default_factory=list)


def _sizes_for(requests: Sequence[Request], search: _native.Search) -> Sizes:
    beams = max(search.beams, 1)
    return Sizes(
        context=room_for(search, max(len(each.tokens) for each in requests)) + 1,
        source=max(len(each.source) for each in requests),
        rows=beams * max(min(len(requests), _MOST_ROWS // beams), 1),
    )


class Run:
    """It takes the engines over from any run before it."""

    def __init__(
        self,
        engines: Engines,
        requests: Sequence[Request],
        search: _native.Search,
        report: GenerationReport,
        ends_beam: Callable[[list[int]], bool] | None = None,
    ) -> None:
        try:
            prompts = [_native.Prompt(each.tokens, each.source, each.features) for each in requests]
        except TypeError:
            raise Error("a prompt is no list of tokens", "give a list of integers") from None
        for each in requests:
            engines.check_lengths(len(each.tokens), len(each.source))
        self._engines, self._report, self._ends_beam = engines, report, ends_beam
        self.tokens: list[list[int]] = [[] for _ in requests]
        self.ends = [""] * len(requests)
        self._clock: float | None = None
        with engines.lock:
            self._turn = engines.take_turn()
            if requests:
                engines.ready_for(_sizes_for(requests, search)).start(prompts, search, ends_beam)
        report.prompt_tokens += sum(len(each.source or each.tokens) for each in requests)

    def _loop(self) -> _native.Generator:
        if self._engines.turn != self._turn or self._engines.loop is None:
            cause = "the generator has been used for something else since this stream began"
            raise Error(cause, "finish a stream first, or use a generator for each")
        return self._engines.loop

    def _advance(self) -> None:
        # A GPU works while the caller does, so the time between steps counts too.
        before = time.perf_counter() if self._clock is None else self._clock
        self._loop().advance()
        now = time.perf_counter()
        if self._clock is None:
            self._report.prompt_seconds += now - before
        else:
            self._report.step_seconds += now - before
        self._clock = now

    def _end(self, index: int, end: str) -> None:
        self.ends[index] = end
        self._report.reused_tokens += self._loop().completion(index, 0)[2]
        if all(self.ends):
            self._report.ends += self.ends

    def stop(self, index: int) -> None:
        with self._engines.lock:
            self._loop().stop(index)
            if not self.ends[index]:
                self._end(index, "stop")

    def steps(self) -> Iterator[tuple[int, list[int]]]:
        """A request's index and its new tokens, whenever it gains some or ends."""
        while not all(self.ends):
            with self._engines.lock:
                self._advance()
                news = []
                for index, tokens in enumerate(self.tokens):
                    added, end, _ = self._loop().completion(index, len(tokens))
                    if not self.ends[index] and (added or end):
                        news.append((index, added))
                        tokens += added
                        self._report.new_tokens += len(added)
                        if end:
                            self._end(index, end)
            yield from news

    def all_tokens(self) -> list[list[int]]:
        for _ in self.steps():
            pass
        return self.tokens


def text_pieces(
    engines: Engines,
    requests: Sequence[Request],
    search: _native.Search,
    report: GenerationReport,
    tokenizer: Tokenizer,
    stops: Sequence[str],
) -> Iterator[tuple[int, str]]:
    """A request's index and the next piece of its text."""

    def has_stop(tokens: list[int]) -> bool:
        text = tokenizer.tidy(tokenizer.decode(tokens))
        return any(stop in text for stop in stops)

    run = Run(engines, requests, search, report, has_stop if stops else None)
    streams = [TextStream(tokenizer, each.before, stops) for each in requests]
    for index, added in run.steps():
        text_tokens = added[:-1] if run.ends[index] == "end_token" else added
        piece = streams[index].add(text_tokens, is_last=bool(run.ends[index]))
        if streams[index].has_stopped:
            run.stop(index)
        if piece:
            yield index, piece
