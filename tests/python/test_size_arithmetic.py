"""Integer arithmetic on shapes, which becomes formulas at import.

BURNISH_TEST_SEEDS=FIRST:LAST chooses other random programs, such as 0:10000 for a long run.
"""

import random

import numpy as np
import pytest

import burnish
from support import check_against_onnxruntime, chosen_seeds, model_from_text

SEEDS = chosen_seeds(100)
NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "seven": 7, "ten": 10, "minus_four": -4}
WEIGHTS = {name: np.array([number]) for name, number in NUMBERS.items()}

# Each gives {y} from the integers {a} and {b}, a divisor {d}, and the conditions {p} and {q}.
INTEGER_STEPS = [
    *(f"{{y}} = {op}({{a}}, {{b}})" for op in ("Add", "Sub", "Min", "Max")),
    *(f"{{y}} = {op}({{a}}, {{d}})" for op in ("Mul", "Div", "Mod", "Mod <fmod = 1>")),
    "{y} = Neg({a})",
    "{y} = Abs({a})",
    "{y} = Where({p}, {a}, {b})",
    "{y} = Cast <to = 7> ({p})",
]
CONDITION_STEPS = [
    *(f"{{y}} = {op}({{a}}, {{b}})" for op in ("Less", "Equal", "GreaterOrEqual")),
    *(f"{{y}} = {op}({{p}}, {{q}})" for op in ("And", "Or", "Xor")),
    "{y} = Not({p})",
]


def random_program(seed):
    draw = random.Random(seed)
    nodes = ["h = Shape <end = 1> (x) w = Shape <start = 1> (x) d = Add(w, one) p = Less(h, w)"]
    integers, conditions = [*NUMBERS, "h", "w"], ["p"]
    for i in range(24):
        results, steps = draw.choice(
            [(integers, INTEGER_STEPS)] * 2 + [(conditions, CONDITION_STEPS)]
        )
        operands = {
            "a": draw.choice(integers[-3:]),
            "b": draw.choice(integers),
            "d": draw.choice(["two", "three", "seven", "minus_four", "d"]),
            "p": conditions[-1],
            "q": draw.choice(conditions),
        }
        nodes.append(draw.choice(steps).format(y=f"t{i}", **operands))
        results.append(f"t{i}")
    nodes.append(f"y = Concat <axis = 0> ({', '.join(integers)})")
    return model_from_text(f"g (float[h,w] x) => (y) {{ {' '.join(nodes)} }}", WEIGHTS)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_arithmetic_on_a_shape(seed, planned_device):
    shapes = {"x": ((3, 0), (8, 8), (40, 13))} if seed % 2 else {}
    sizes = [(3, 0), (40, 13), (3, 13), (40, 0), (7, 7), (14, 6), (22, 1), (9, 10)]
    feeds = [{"x": np.zeros(size, np.float32)} for size in sizes]
    check_against_onnxruntime(random_program(seed), planned_device, *feeds, shapes=shapes)


# Each names the last result more than once, or its formula does.
CHAINS = {
    "Abs": "a{i} = Sub(t{i}, ten) t{j} = Abs(a{i})",
    "Max": "a{i} = Sub(ten, t{i}) b{i} = Sub(t{i}, three) t{j} = Max(a{i}, b{i})",
    "Div": "a{i} = Mul(t{i}, minus_four) b{i} = Add(a{i}, ten) t{j} = Div(b{i}, three)",
    "Mod": "a{i} = Sub(ten, t{i}) b{i} = Mod(a{i}, seven) t{j} = Add(t{i}, b{i})",
    "fmod": "a{i} = Sub(ten, t{i}) b{i} = Mod <fmod = 1> (a{i}, seven) t{j} = Add(t{i}, b{i})",
    "Where": """a{i} = Less(t{i}, ten) b{i} = Add(t{i}, seven) c{i} = Sub(t{i}, three)
        t{j} = Where(a{i}, b{i}, c{i})""",
}


@pytest.mark.parametrize("step", CHAINS.values(), ids=CHAINS)
def test_a_long_chain_builds(flow_device, step):
    nodes = " ".join(step.format(i=i, j=i + 1) for i in range(40))
    graph = f"g (float[n] x) => (t40) {{ t0 = Shape(x) {nodes} }}"
    feeds = [{"x": np.zeros(n, np.float32)} for n in (0, 5, 23, 1000)]
    check_against_onnxruntime(model_from_text(graph, WEIGHTS), flow_device, *feeds)


# Ways to write what `n` lacks of a multiple of seven. The last is PyTorch's floor division.
PADDINGS = {
    "-n % 7": "pad = Mod(minus_n, seven)",
    "(7 - n % 7) % 7": "over = Mod(n, seven) lack = Sub(seven, over) pad = Mod(lack, seven)",
    "-(-n // 7) * 7 - n": """cut = Div(minus_n, seven) rest = Mod(minus_n, seven)
        below = Less(minus_n, zero) also_below = Less(seven, zero) negative = Xor(below, also_below)
        even = Equal(rest, zero) uneven = Not(even) too_high = And(negative, uneven)
        lower = Sub(cut, one) floor = Where(too_high, lower, cut)
        whole = Mul(floor, seven) pad = Sub(minus_n, whole)""",
}


@pytest.mark.parametrize("padding", PADDINGS.values(), ids=PADDINGS)
def test_windows_of_a_halved_length_lie_in_a_small_arena(rng, padding):
    halvings = " ".join(
        f"""n{i} = Shape(x{i}) odd{i} = Mod(n{i}, two) pads{i} = Concat <axis = 0> (zero, odd{i})
        even{i} = Pad(x{i}, pads{i}) x{i + 1} = Slice(even{i}, one, end, zero, two)"""
        for i in range(3)
    )
    graph = f"""g (float[length] x0) => (y) <int64[2] windows = {{-1, 7}}> {{ {halvings}
        n = Shape(x3) minus_n = Neg(n) {padding} pads = Concat <axis = 0> (zero, pad)
        padded = Pad(x3, pads) rows = Reshape(padded, windows) columns = Transpose(rows)
        scores = MatMul(rows, columns) y = MatMul(scores, rows) }}"""
    model = model_from_text(graph, WEIGHTS | {"end": np.array([2**63 - 1])})
    feeds = [{"x0": rng.standard_normal(n, np.float32)} for n in (100, 777, 5600)]
    shapes = {"x0": ((100,), (777,), (5600,))}
    engine = check_against_onnxruntime(model, "cpu", *feeds, rel_l2=1e-5, shapes=shapes)
    largest = burnish.build(model, device="cpu", shapes={"x0": (5600,)})
    # The scores are 100 by 100 floats.
    assert 40_000 <= engine.arena_bytes <= 2 * largest.arena_bytes


# Layers that name their input's length twice, and leave it about as it was.
PADDED_BRANCHES = """a{i} = Pad <mode = "MODE"> (x{i}, p) b{i} = Pad <mode = "MODE"> (x{i}, q)
    c{i} = Conv <strides = [2]> (a{i}, w) d{i} = Conv <strides = [2]> (b{i}, w)
    e{i} = Add(c{i}, d{i}) x{j} = Resize(e{i}, , twice)"""
BRANCHING_LAYERS = {
    "hourglass": """a{i} = MaxPool <kernel_shape = [2], strides = [2], ceil_mode = 1> (x{i})
        b{i} = Resize(a{i}, , twice) x{j} = Mean(b{i}, x{i})""",
    "two ways down": """a{i} = Conv <strides = [2], pads = [1, 1]> (x{i}, w)
        b{i} = MaxPool <kernel_shape = [2], strides = [2], ceil_mode = 1> (x{i})
        c{i} = Mean(a{i}, b{i}) x{j} = Resize(c{i}, , twice)""",
    "joined": """a{i} = Conv <strides = [2], pads = [1, 1]> (x{i}, w)
        b{i} = Conv <strides = [2]> (x{i}, w) x{j} = Concat <axis = 2> (a{i}, b{i})""",
    "zeros": PADDED_BRANCHES.replace("MODE", "constant"),
    "reflections": PADDED_BRANCHES.replace("MODE", "reflect"),
}


@pytest.mark.parametrize("step", BRANCHING_LAYERS.values(), ids=BRANCHING_LAYERS)
def test_many_branching_layers_build(flow_device, rng, step):
    nodes = " ".join(step.format(i=i, j=i + 1) for i in range(16))
    graph = f"""g (float[1,2,n] x0, float[6] f, float[6] g) => (x16) {{
        p = Cast <to = 7> (f) q = Cast <to = 7> (g) {nodes} }}"""
    weights = {"w": rng.random((2, 2, 3), np.float32) / 3, "twice": np.float32([1, 1, 2])}
    amounts = {"f": np.float32([0, 0, 1, 0, 0, 1]), "g": np.float32([0, 0, 2, 0, 0, 0])}
    feeds = [{"x0": rng.random((1, 2, n), np.float32), **amounts} for n in (40, 66)]
    check_against_onnxruntime(model_from_text(graph, weights), flow_device, *feeds, rel_l2=1e-5)


def test_one_unknown_amount_of_a_pad_leaves_the_others_known(flow_device, rng):
    # This is how TorchScript puts F.pad's amounts into ONNX's order.
    graph = """g (float[2,3,n] x) => (y) <int64[2] pairs = {-1, 2}, int64[1] back = {-1},
            int64[1] past = {-99}, int64[4] rest = {0, 0, 0, 0}> {
        n = Shape <start = 2> (x) length = Cast <to = 1> (n) root = Sqrt(length)
        unknown = Cast <to = 7> (root) given = Concat <axis = 0> (two, unknown, rest)
        by_axis = Reshape(given, pairs) reversed = Slice(by_axis, back, past, zero, back)
        by_side = Transpose(reversed) pads = Reshape(by_side, back)
        y = Pad <mode = "reflect"> (x, pads) }"""
    feeds = [{"x": rng.standard_normal((2, 3, n), np.float32)} for n in (5, 30)]
    engine = check_against_onnxruntime(model_from_text(graph, WEIGHTS), flow_device, *feeds)
    assert tuple(engine.outputs[0].shape[:2]) == (2, 3)
