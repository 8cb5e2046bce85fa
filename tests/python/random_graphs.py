"""Seeded random models, each with three sets of inputs.

A size is a tuple of its values in the three sets. Inputs are small whole numbers, so that a value
stays `exact` through sums and products; only exact values meet comparisons, sorts and casts, where
a last-bit difference would be a large one.
"""

import math
import random
from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto, helper

from support import model_from_nodes

SETS = 3
ONE = (1,) * SETS
END = 2**63 - 1
MOST_ELEMENTS = 6000
LARGEST_BOUND = 2000


def fixed(size):
    return (size,) * SETS


def each(function, *sizes):
    return tuple(map(function, *sizes))


def count(shape):
    return tuple(math.prod(size[i] for size in shape) for i in range(SETS))


def changed(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast(left, right):
    """None unless each pair of sizes is equal, or has a 1, in every set."""
    rank = max(len(left), len(right))
    left, right = ((ONE,) * (rank - len(shape)) + shape for shape in (left, right))
    pairs = list(zip(left, right, strict=True))
    if any(x != y and 1 not in (x, y) for a, b in pairs for x, y in zip(a, b, strict=True)):
        return None
    return tuple(each(lambda x, y: y if x == 1 else x, a, b) for a, b in pairs)


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple
    bound: float
    exact: bool = True


class RandomGraph:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.tensors = [], {}, {}, []
        self.feeds = [{} for _ in range(SETS)]
        self.symbols = [self.symbol() for _ in range(self.random.randint(0, 2))]
        for _ in range(self.random.randint(1, 2)):
            shape = tuple(self.size() for _ in range(self.random.randint(0, 4)))
            self.tensors.append(self.input(shape if max(count(shape)) < 2000 else shape[:2]))
        first = len(self.tensors)
        steps = self.random.randint(3, 16)
        while len(self.tensors) < first + steps:
            self.step()
        extra = self.random.sample(self.tensors[first:-1], self.random.randint(0, 2))
        self.outputs = [*extra, self.tensors[-1]]
        names = [tensor.name for tensor in self.outputs]
        self.model = model_from_nodes(self.nodes, self.inputs, names, self.weights)

    def profile(self):
        """The shapes to build for, or none half of the time."""
        if self.random.random() < 0.5:
            return {}
        shapes = {name: [feed[name].shape for feed in self.feeds] for name in self.inputs}
        return {name: (each(min, *s), s[0], each(max, *s)) for name, s in shapes.items() if s[0]}

    def symbol(self):
        return self.random.randint(2, 9), self.random.randint(2, 19), self.random.choice([0, 1, 3])

    def size(self):
        return self.random.choice([*self.symbols * 3, *map(fixed, (1, 2, 3, 4, 5, 8, 16, 33))])

    def draw(self, dims):
        return self.numbers.integers(-3, 4, dims).astype(np.float32)

    def input(self, shape):
        name = f"x{len(self.inputs)}"
        dims = [size[0] if size == fixed(size[0]) else "n{}_{}_{}".format(*size) for size in shape]
        self.inputs[name] = (np.float32, dims)
        for i, feed in enumerate(self.feeds):
            feed[name] = self.draw([size[i] for size in shape])
        return Tensor(name, shape, 3)

    def constant(self, values, dtype=np.int64):
        name = f"c{len(self.weights)}"
        self.weights[name] = np.asarray(values, dtype)
        return name

    def operand(self, shape):
        """An earlier value of this shape, a weight or a new input."""
        earlier = [tensor for tensor in self.tensors if tensor.shape == shape]
        if earlier and self.random.random() < 0.7:
            return self.random.choice(earlier)
        if all(size == fixed(size[0]) for size in shape) and self.random.random() < 0.7:
            return Tensor(self.constant(self.draw([s[0] for s in shape]), np.float32), shape, 3)
        return self.input(shape)

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        inputs = [value.name if isinstance(value, Tensor) else value for value in inputs]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0]

    def step(self):
        x = self.random.choice(self.tensors[-2:] if self.random.random() < 0.7 else self.tensors)
        moves = [self.unary, self.binary, self.binary, self.choose, self.expand, self.through_ints]
        if x.shape:
            moves += [self.transpose, self.merge, self.split_axis, self.slice, self.concat]
            moves += [self.pad, self.gather, self.tile, self.reduce, self.reduce, self.matmul]
            moves += [self.normalize, self.cumsum, self.top_k, self.window, self.scatter]
            moves += [self.attention, self.sibling_products, self.masked_rows]
        axis = self.random.randrange(len(x.shape)) if x.shape else None
        y = self.random.choice(moves)(x, axis)
        if y is None or max(count(y.shape)) > MOST_ELEMENTS or len(y.shape) > 6:
            return
        if y.bound > LARGEST_BOUND and y.exact:
            limits = (self.constant(limit, np.float32) for limit in (-5, 5))
            y = replace(y, name=self.node("Clip", y, *limits), bound=5)
        if y.bound <= LARGEST_BOUND:
            self.tensors.append(y)

    def moved(self, op, x, *inputs, to, **attributes):
        return replace(x, name=self.node(op, x, *inputs, **attributes), shape=tuple(to))

    def unary(self, x, _axis):
        op = self.random.choice(["Neg", "Abs", "Relu", "Tanh", "Sigmoid", "Erf", "Gelu"])
        exact = op in ("Neg", "Abs", "Relu")
        return Tensor(self.node(op, x), x.shape, x.bound, x.exact and exact)

    def partner(self, x):
        fitting = [tensor for tensor in self.tensors if broadcast(x.shape, tensor.shape)]
        if fitting and self.random.random() < 0.6:
            return self.random.choice(fitting)
        shape = tuple(self.random.choice([size, size, ONE]) for size in x.shape)
        return self.operand(shape[self.random.randint(0, len(shape)) :])

    def binary(self, x, _axis):
        y = self.partner(x)
        op = self.random.choice(["Add", "Add", "Sub", "Mul", "Mul", "Min", "Max"])
        bound = x.bound * y.bound if op == "Mul" else x.bound + y.bound
        name = self.node(op, *self.random.sample([x, y], 2))
        return Tensor(name, broadcast(x.shape, y.shape), bound, x.exact and y.exact)

    def choose(self, x, _axis):
        y = self.partner(x)
        if not (x.exact and y.exact):
            return None
        condition = self.node(self.random.choice(["Less", "Equal", "GreaterOrEqual"]), x, y)
        name = self.node("Where", condition, self.node("Neg", x), y)
        return Tensor(name, broadcast(x.shape, y.shape), max(x.bound, y.bound))

    def through_ints(self, x, _axis):
        if not x.exact:
            return None
        whole = self.node("Cast", x, to=TensorProto.INT32)
        result = self.node(self.random.choice(["Mod", "Div"]), whole, self.constant(3, np.int32))
        return replace(x, name=self.node("Cast", result, to=TensorProto.FLOAT))

    def expand(self, x, _axis):
        other = self.random.choice(self.tensors)
        shape = broadcast(x.shape, other.shape)
        return self.moved("Expand", x, self.node("Shape", other), to=shape) if shape else None

    def transpose(self, x, _axis):
        perm = self.random.sample(range(len(x.shape)), len(x.shape))
        return self.moved("Transpose", x, perm=perm, to=[x.shape[axis] for axis in perm])

    def reshape(self, x, first, last, middle, sizes):
        before = self.node("Shape", x, end=first)
        target = self.node("Concat", before, middle, self.node("Shape", x, start=last), axis=0)
        shape = (*x.shape[:first], *sizes, *x.shape[last:])
        return self.moved("Reshape", x, target, allowzero=1, to=shape)

    def merge(self, x, axis):
        last = self.random.randint(axis + 1, len(x.shape))
        middle = self.node("ReduceProd", self.node("Shape", x, start=axis, end=last))
        return self.reshape(x, axis, last, middle, [count(x.shape[axis:last])])

    def split_axis(self, x, axis):
        factor = self.random.choice([f for f in (1, 2, 3, 4) if math.gcd(*x.shape[axis]) % f == 0])
        size = self.node("Shape", x, start=axis, end=axis + 1)
        parts = [self.constant([factor]), self.node("Div", size, self.constant([factor]))]
        sizes = [fixed(factor), each(lambda n: n // factor, x.shape[axis])]
        order = self.random.choice([1, -1])
        middle = self.node("Concat", *parts[::order], axis=0)
        return self.reshape(x, axis, axis + 1, middle, sizes[::order])

    def slice(self, x, axis):
        bounds = [(1, END, 1), (0, -1, 1), (0, END, 2), (-1, -END, -1), (-2, END, 1), (1, 4, 2)]
        start, end, step = self.random.choice(bounds)
        size = each(lambda n: len(range(n)[start:end:step]), x.shape[axis])
        inputs = (self.constant([value]) for value in (start, end, axis, step))
        return self.moved("Slice", x, *inputs, to=changed(x.shape, axis, size))

    def concat(self, x, axis):
        y = self.operand(changed(x.shape, axis, self.random.choice([x.shape[axis], self.size()])))
        size = each(lambda a, b: a + b, x.shape[axis], y.shape[axis])
        name = self.node("Concat", *self.random.sample([x, y], 2), axis=axis)
        return Tensor(name, changed(x.shape, axis, size), x.bound + y.bound, x.exact and y.exact)

    def pad(self, x, axis):
        least = min(x.shape[axis])
        mode = self.random.choice(["constant", "edge", "reflect"] if least > 2 else ["constant"])
        pads = [self.random.randint(-1 if least > 3 else 0, 2) for _ in range(2)]
        inputs = self.constant(pads), self.constant(1, np.float32), self.constant([axis])
        shape = changed(x.shape, axis, each(lambda n: n + sum(pads), x.shape[axis]))
        return replace(self.moved("Pad", x, *inputs, mode=mode, to=shape), bound=x.bound + 1)

    def gather(self, x, axis):
        least = min(x.shape[axis])
        if least == 0:
            return None
        dims = self.random.choice([(), (1,), (3,), (2, 2)])
        indices = self.constant(self.numbers.integers(-least, least, dims))
        shape = changed(x.shape, axis, *map(fixed, dims))
        return self.moved("Gather", x, indices, axis=axis, to=shape)

    def scatter(self, x, _axis):
        least = min(x.shape[0])
        if least == 0:
            return None
        updates = self.operand((fixed(3), *x.shape[1:]))
        indices = self.constant(self.numbers.integers(0, least, (3, 1)))
        name = self.node("ScatterND", x, indices, updates, reduction="add")
        return Tensor(name, x.shape, x.bound + 3 * updates.bound, x.exact and updates.exact)

    def tile(self, x, axis):
        repeats = self.constant([2 if i == axis else 1 for i in range(len(x.shape))])
        size = each(lambda n: 2 * n, x.shape[axis])
        return self.moved("Tile", x, repeats, to=changed(x.shape, axis, size))

    def reduce(self, x, axis):
        axes = sorted({axis, self.random.randrange(len(x.shape))})
        reduced = count([x.shape[i] for i in axes])
        op = self.random.choice(["Sum", "Max", "Min", "Mean"] if min(reduced) else ["Sum"])
        keep = self.random.randint(0, 1)
        shape = [ONE if i in axes else s for i, s in enumerate(x.shape) if keep or i not in axes]
        name = self.node(f"Reduce{op}", x, self.constant(axes), keepdims=keep)
        bound = x.bound * (max(1, *reduced) if op == "Sum" else 1)
        return Tensor(name, tuple(shape), bound, x.exact and op != "Mean")

    def cumsum(self, x, axis):
        y = self.moved("CumSum", x, self.constant(axis), reverse=axis % 2, to=x.shape)
        return replace(y, bound=x.bound * max(1, *x.shape[axis]))

    def top_k(self, x, axis):
        k = min(*x.shape[axis], 3)
        shape = changed(x.shape, axis, fixed(k))
        return self.moved("TopK", x, self.constant([k]), axis=axis, outputs=2, to=shape)

    def normalize(self, x, axis):
        if min(x.shape[-1]) == 0 or self.random.random() < 0.5:
            return Tensor(self.node("Softmax", x, axis=axis), x.shape, x.bound, exact=False)
        scale = self.operand(x.shape[-1:])
        name = self.node("LayerNormalization", x, scale, epsilon=1.0)
        return Tensor(name, x.shape, 2 * x.bound * scale.bound, exact=False)

    def matmul(self, x, _axis):
        batch = x.shape[:-2] if self.random.random() < 0.4 else ()
        columns = self.size()
        if len(x.shape) > 1 and self.random.random() < 0.3:
            y = self.operand((*batch, columns, x.shape[-1]))
            perm = [*range(len(batch)), len(batch) + 1, len(batch)]
            y = replace(y, name=self.node("Transpose", y, perm=perm))
        else:
            y = self.operand((*batch, x.shape[-1], columns))
        bound = x.bound * y.bound * max(1, *x.shape[-1])
        return Tensor(
            self.node("MatMul", x, y), (*x.shape[:-1], columns), bound, x.exact and y.exact
        )

    def sibling_products(self, x, _axis):
        """Products that share an operand may be merged into one."""
        parts = [self.matmul(x, None) for _ in range(2)]
        width = each(lambda a, b: a + b, *(part.shape[-1] for part in parts))
        name = self.node("Concat", self.node("Relu", parts[0]), parts[1], axis=-1)
        bound = max(part.bound for part in parts)
        return Tensor(name, (*x.shape[:-1], width), bound, all(part.exact for part in parts))

    def attention(self, x, _axis):
        if len(x.shape) < 2 or not x.exact or x.bound > 10:
            return None
        batch, keys = x.shape[:-2], self.size()
        k = self.operand((*batch, x.shape[-1], keys))
        v = self.operand((*batch, keys, self.random.choice([x.shape[-1], self.size()])))
        scores = self.node(
            self.random.choice(["Mul", "Div"]),
            self.node("MatMul", x, k),
            self.constant(self.random.choice([0.25, 2]), np.float32),
        )
        bias = self.operand(self.random.choice([(keys,), (x.shape[-2], keys)]))
        if not (k.exact and bias.exact):
            return None
        if self.random.random() < 0.4:
            scores = self.node("Add", scores, bias)
        elif self.random.random() < 0.5:
            visible = self.node("Greater", bias, self.constant(0, np.float32))
            scores = self.node("Where", visible, scores, self.constant(-1e9, np.float32))
        name = self.node("MatMul", self.node("Softmax", scores), v)
        return Tensor(name, (*x.shape[:-1], v.shape[-1]), 10 * v.bound, exact=False)

    def masked_rows(self, x, axis):
        """Passes through a size that depends on the data."""
        mask = self.operand((x.shape[axis],))
        if not mask.exact:
            return None
        wanted = self.node("Greater", mask, self.constant(0, np.float32))
        rows = self.node("Abs", self.node("Compress", x, wanted, axis=axis))
        name = self.node("ReduceSum", rows, self.constant([axis]))
        return Tensor(name, changed(x.shape, axis, ONE), x.bound * max(1, *x.shape[axis]), x.exact)

    def window(self, x, _axis):
        if len(x.shape) not in (3, 4) or min(count(x.shape[1:])) == 0:
            return None
        axes, stride = len(x.shape) - 2, self.random.randint(1, 2)
        geometry = {"kernel_shape": [3] * axes, "pads": [1] * 2 * axes, "strides": [stride] * axes}
        image = [each(lambda n: (n - 1) // stride + 1, size) for size in x.shape[2:]]
        if self.random.random() < 0.4:
            op = self.random.choice(["MaxPool", "AveragePool"])
            y = self.moved(op, x, to=(*x.shape[:2], *image), **geometry)
            return replace(y, exact=x.exact and op == "MaxPool")
        channels = fixed(self.random.choice([1, 4, 8]))
        w = self.operand((channels, x.shape[1], *[fixed(3)] * axes))
        # Winograd's transform is not exact.
        bound = x.bound * w.bound * max(x.shape[1]) * 3**axes
        name = self.node("Conv", x, w, **geometry)
        return Tensor(name, (x.shape[0], channels, *image), bound, exact=False)
