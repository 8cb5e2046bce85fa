"""Writing a trace's symbolic sizes as formulas."""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy
from torch.utils._sympy.printers import PythonPrinter

from burnish.torch._formulas import listed
from burnish.torch._signature import Axis


class Formulas(PythonPrinter):
    def __init__(self, sizes: dict[Axis, Any]) -> None:
        """`sizes` has the SymInt of each axis that may vary."""
        super().__init__()
        self._nodes = {axis: size.node for axis, size in sizes.items()}
        # Once two sizes prove equal, a node's `expr` is the other's symbol.
        self._axes = {node._expr: axis for axis, node in self._nodes.items()}

    def _print_Symbol(self, symbol: Any) -> str:
        return "x[{}][{}]".format(*self._axes[symbol])

    def of(self, value: Any) -> str | None:
        """Nothing for a value that depends on data."""
        if isinstance(value, Sequence):
            sources = list(map(self.of, value))
            return None if None in sources else listed(sources)
        expression = sympy.sympify(value.node.expr if hasattr(value, "node") else value)
        return self.doprint(expression) if expression.free_symbols <= self._axes.keys() else None

    def guards(self) -> Iterator[str]:
        """All that the trace has assumed of the sizes so far."""
        if not self._nodes:
            return
        shapes = next(iter(self._nodes.values())).shape_env
        conditions = [guard.expr for guard in shapes.guards]
        for deferred in shapes.deferred_runtime_asserts.values():
            conditions += [each.expr for each in deferred]
        for node in self._nodes.values():
            conditions.append(sympy.Eq(node._expr, node.expr, evaluate=False))
            if (known := shapes.var_to_range.get(node._expr)) is not None:
                bounds = (sympy.Ge, known.lower), (sympy.Le, known.upper)
                conditions += [
                    relation(node._expr, bound, evaluate=False)
                    for relation, bound in bounds
                    if isinstance(bound, sympy.Integer)
                ]
        yield from filter(None, map(self.of, conditions))
