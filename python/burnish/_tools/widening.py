"""Finds a few nodes to keep in fp32, so that a model passes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from burnish._tools.search import doubling, shrinking
from burnish._tools.settings import Settings

# The answer should also hold for another build, whose tactics round in another order.
_MARGIN = 0.75
_MOST_BUILDS = 100


def find_widening(
    settings: Settings, names: Sequence[str], excess_of: Callable[[Settings], float]
) -> Settings | None:
    """Settings that hold only what must be added. `names` has the likeliest nodes first."""
    bases = [settings, replace(settings, tf32=False)] if settings.tf32 else [settings]
    for base in bases:
        best = excess_of(base.keeping_wide(names))
        if best <= 1:
            kept = _fewest(base, names, excess_of, max(best, _MARGIN))
            return Settings(tf32=base is settings).keeping_wide(kept)
    return None


def _fewest(
    base: Settings, names: Sequence[str], excess_of: Callable[[Settings], float], target: float
) -> list[str]:
    builds = 0

    def passes(some: Sequence[str]) -> bool:
        nonlocal builds
        builds += 1
        return builds <= _MOST_BUILDS and excess_of(base.keeping_wide(some)) <= target

    counts = (count for count in (0, *doubling(len(names))) if passes(names[:count]))
    enough = list(names[: next(counts, len(names))])
    return min(shrinking(enough, passes), key=len, default=enough)
