"""Searches in which each trial is costly."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")


def doubling(most: int) -> Iterator[int]:
    """1, 2, 4 and so on, ending with `most`."""
    count = 1
    while count < most:
        yield count
        count *= 2
    yield most


def shrinking(
    items: Sequence[_Item], holds: Callable[[list[_Item]], bool]
) -> Iterator[list[_Item]]:
    """Ever fewer of `items` for which `holds` is true, until no single one can be left out.

    Runs of half of them are left out first, then of a quarter, and later items before earlier ones.
    """
    kept, run = list(items), len(items)
    while len(kept) > 1:
        run, before = (min(run, len(kept)) + 1) // 2, len(kept)
        for end in range(len(kept), 0, -run):
            fewer = kept[: max(end - run, 0)] + kept[end:]
            if fewer and holds(fewer):
                kept = fewer
                yield kept
        if run == 1 and len(kept) == before:
            return
