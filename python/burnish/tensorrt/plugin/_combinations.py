"""The types and formats that a plugin takes."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from burnish.tensorrt._bindings import DataType, TensorFormat

_TYPES = {"FP32": "FLOAT", "FP16": "HALF"}


def _rows(columns: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Choices that are joined by `|` go in step with one another, and those by `*` freely."""
    in_step = {column.count("|") + 1 for column in columns if "|" in column} or {1}
    if len(in_step) > 1:
        raise ValueError(f"the choices joined by '|' differ in number: {', '.join(columns)}")
    for step in range(in_step.pop()):
        choices = [[c.split("|")[step]] if "|" in c else c.split("*") for c in columns]
        yield from itertools.product(*([name.strip() for name in names] for names in choices))


class AutoTuneCombination:
    """Each text has an entry for each input and output, such as "FP32|FP16, FP32|FP16".

    Nothing is timed: the combination nearest to the model's own types runs, with its first tactic.
    """

    def __init__(
        self,
        io_types: str | None = None,
        layouts: str | None = None,
        tactics: Iterable[int] | None = None,
    ) -> None:
        types = io_types.split(",") if io_types else []
        formats = (layouts or "LINEAR").split(",")
        formats *= len(types) if len(formats) == 1 else 1
        self._columns = dict(enumerate(zip(types, formats, strict=True)))
        self.tactics(tactics or ())

    def pos(self, pos: Iterable[int], io_types: str, layouts: str = "LINEAR") -> None:
        self._columns.update(dict.fromkeys(pos, (io_types, layouts)))

    def tactics(self, tactics: Iterable[int]) -> None:
        self.tactic_list = [int(tactic) for tactic in tactics]

    def expand(self, count: int) -> Iterator[list[tuple[DataType, TensorFormat]]]:
        if sorted(self._columns) != list(range(count)):
            raise ValueError(f"a combination must have an entry for each of {count} tensors")
        types, formats = zip(*(self._columns[i] for i in range(count)), strict=True)
        for row, layouts in itertools.product(_rows(types), _rows(formats)):
            yield [
                (DataType[_TYPES.get(name, name)], TensorFormat[layout])
                for name, layout in zip(row, layouts, strict=True)
            ]
