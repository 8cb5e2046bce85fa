"""Random nests of If and Loop over tensors and sequences whose sizes change."""

import numpy as np
import pytest

from support import check_against_onnxruntime, chosen_seeds, model_from_text

SEEDS = chosen_seeds(25)
TYPES = {"rows": "float[?,4]", "list": "seq(float[])"}


class Writer:
    """Writes a graph as text. Each tensor is [rows, 4] with a row or more; no list is empty."""

    def __init__(self, rng):
        self.rng = rng
        self.count = 0

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def pick(self, items):
        # Recent values are likelier, so that little is dead.
        return items[-min(self.rng.geometric(0.4), len(items))]

    def emit(self, lines, expression):
        lines.append(f"{(name := self.name())} = {expression}")
        return name

    def integer(self, lines, scope):
        x = self.pick(scope["rows"])
        if self.rng.random() < 0.5:
            return self.rng.choice(scope["integer"])
        if self.rng.random() < 0.5:
            source = self.emit(lines, f"Size({x})")
        else:
            best = self.emit(lines, f"ArgMax <axis = 1> ({x})")
            source = self.emit(lines, f"ReduceSum <keepdims = 0> ({best})")
        return self.emit(lines, f"Mod({source}, three)")

    def condition(self, lines, scope):
        return self.emit(
            lines, f"Less({self.integer(lines, scope)}, {self.rng.choice(['one', 'two'])})"
        )

    def position(self, lines, scope, items):
        length = self.emit(lines, f"SequenceLength({items})")
        return self.emit(lines, f"Mod({self.integer(lines, scope)}, {length})")

    def plain(self, lines, scope):
        x, y, items = self.pick(scope["rows"]), self.pick(scope["rows"]), self.pick(scope["list"])

        def emit(expression):
            return self.emit(lines, expression)

        choices = [
            lambda: ("rows", f"Sin({emit(f'MatMul({x}, w)')})"),
            lambda: ("rows", f"Concat <axis = 0> ({x}, {emit(f'Slice({y}, zeros, ones)')})"),
            lambda: ("rows", f"Sub({emit(f'Cos({x})')}, {emit(f'ReduceMean({y}, zeros)')})"),
            lambda: ("rows", f"Slice({x}, minus_twos, far)"),
            lambda: ("rows", f"Gather <axis = 1> ({x}, order)"),
            lambda: ("rows", f"SequenceAt({items}, {self.position(lines, scope, items)})"),
            lambda: ("rows", f"ConcatFromSequence <axis = 0> ({items})"),
            lambda: ("list", f"SequenceConstruct({x}, {y})"),
            lambda: ("list", f"SequenceInsert({items}, {emit(f'Slice({x}, minus_twos, far)')})"),
            lambda: (
                "list",
                f"SequenceErase({emit(f'SequenceInsert({items}, {x})')}, "
                f"{self.position(lines, scope, items)})",
            ),
        ]
        kind, expression = self.rng.choice(choices)()
        scope[kind].append(emit(expression))

    def body(self, scope, depth, kinds, parameters=(), continues=False):
        inner = {kind: list(names) for kind, names in scope.items()}
        for kind, name in parameters:
            inner[kind].append(name)
        lines, outputs = [], []
        self.statements(lines, inner, depth, self.rng.integers(1, 5))
        if continues:
            going = self.condition(lines, inner) if self.rng.random() < 0.3 else "yes"
            outputs.append(f"bool {self.emit(lines, f'Identity({going})')}")
        for kind in kinds:
            outputs.append(
                f"{TYPES[kind]} {self.emit(lines, f'Identity({self.pick(inner[kind])})')}"
            )
        return f"({', '.join(outputs)}) {{\n" + "\n".join(lines) + "}"

    def flow(self, lines, scope, depth):
        kinds = [self.rng.choice(["rows", "rows", "list"]) for _ in range(self.rng.integers(1, 4))]
        if self.rng.random() < 0.5:
            branches = ", ".join(
                f"{side}_branch = {self.name()} () => {self.body(scope, depth, kinds)}"
                for side in ("then", "else")
            )
            expression = f"If({self.condition(lines, scope)}) <{branches}>"
        else:
            state, turn = [(kind, self.name()) for kind in kinds], self.name()
            declared = ", ".join(f"{TYPES[kind]} {name}" for kind, name in state)
            body = self.body(scope, depth, kinds, [("integer", turn), *state], continues=True)
            initial = ", ".join(self.pick(scope[kind]) for kind in kinds)
            expression = (
                f"Loop({self.integer(lines, scope)}, yes, {initial}) <body = {self.name()} "
                f"(int64 {turn}, bool {self.name()}, {declared}) => {body}>"
            )
        results = [self.name() for _ in kinds]
        lines.append(f"{', '.join(results)} = {expression}")
        for kind, name in zip(kinds, results, strict=True):
            scope[kind].append(name)

    def statements(self, lines, scope, depth, count):
        for _ in range(count):
            if depth > 0 and self.rng.random() < 0.4:
                self.flow(lines, scope, depth - 1)
            else:
                self.plain(lines, scope)

    def graph(self):
        lines = ["start = SequenceConstruct(x)"]
        scope = {"rows": ["x"], "list": ["start"], "integer": ["k", "k", "two"]}
        self.statements(lines, scope, 3, 6)
        lines.append(f"y = Concat <axis = 0> ({', '.join(scope['rows'][-3:])})")
        lines.append(f"z = ConcatFromSequence <axis = 0> ({scope['list'][-1]})")
        return "g (float[n,4] x, int64 k) => (y, z) {\n" + "\n".join(lines) + "}"


@pytest.mark.parametrize("seed", SEEDS)
def test_random_control_flow(flow_device, seed):
    rng = np.random.default_rng(seed)
    weights = {"one": 1, "two": 2, "three": 3, "yes": True, "order": [2, 0, 3, 1]}
    weights |= {"zeros": [0], "ones": [1], "minus_twos": [-2], "far": [2**62]}
    weights["w"] = rng.standard_normal((4, 4)).astype(np.float32) / 2
    model = model_from_text(Writer(rng).graph(), weights)
    feeds = [
        {"x": rng.standard_normal((rows, 4)).astype(np.float32), "k": k}
        for rows, k in ((1, 2), (5, 0), (3, 3), (2, 1))
    ]
    check_against_onnxruntime(model, flow_device, *feeds, atol=1e-3, optimization_level=0)
