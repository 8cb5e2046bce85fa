"""What a generator chooses with, and how its choices become a model."""

import math
import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from onnx_schemas import OLDEST_OPSET

GENERATORS = {}
NOT_NUMERIC = ("string", "complex64", "complex128")


def generates(names):
    """Registers a function that takes a Draw and calls its `node`."""

    def register(function):
        GENERATORS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def numeric_types(names):
    plain = [name[7:-1] for name in sorted(names) if name.startswith("tensor(")]
    numbers = [getattr(TensorProto, name.upper()) for name in plain if name not in NOT_NUMERIC]
    return [np.dtype(helper.tensor_dtype_to_np_dtype(number)) for number in numbers]


def type_count(schema):
    """In this many draws with consecutive indices, each input and output has each of its types."""
    return max([1, *(len(numeric_types(c.allowed_type_strs)) for c in schema.type_constraints)])


def is_float(dtype):
    return "float" in dtype.name


@dataclass
class Values:
    """Random elements of whichever type the input has. `edges` mixes in that type's extremes."""

    shape: list
    low: float = -4
    high: float = 4
    edges: bool = False

    def drawn(self, dtype, rng):
        if dtype == np.bool_:
            return np.asarray(rng.random(self.shape) < 0.5)
        if is_float(dtype):
            info = ml_dtypes.finfo(dtype)
            plain = rng.uniform(self.low, self.high, self.shape)
            plain = np.maximum(np.abs(plain), 2**-6) if info.min > 0 else plain
            extremes = [0, -0.0, 0.5, -1, 1, 2.5, -30, 100, np.inf, -np.inf, np.nan]
            extremes = np.array(extremes).astype(dtype)
        else:
            info = ml_dtypes.iinfo(dtype)
            low, high = max(np.ceil(self.low), info.min), min(np.floor(self.high), info.max)
            plain = rng.integers(int(low), int(max(low, high)), self.shape, endpoint=True)
            extremes = np.array([info.min, info.min + 1, info.max - 1, info.max], dtype)
        plain = np.asarray(plain).astype(dtype)
        if not self.edges:
            return plain
        return np.where(rng.random(self.shape) < 0.3, rng.choice(extremes, self.shape), plain)


class Draw:
    """One node. `index` chooses its types in turn, and seeds all else."""

    def __init__(self, schema, index):
        self.schema, self.op = schema, schema.name
        self.opset = max(schema.since_version, OLDEST_OPSET)
        self.random = random.Random(f"{schema.name} {schema.since_version} {index}")
        self.rng = np.random.default_rng(self.random.getrandbits(32))
        self.types = {}
        for constraint in sorted(schema.type_constraints, key=lambda c: c.type_param_str):
            choices = numeric_types(constraint.allowed_type_strs)
            name = constraint.type_param_str
            random.Random(f"{name} {index // type_count(schema)}").shuffle(choices)
            self.types[name] = choices[index % len(choices)]
        GENERATORS[self.op](self)

    def has(self, name):
        return name in self.schema.attributes or self._position_of(name) is not None

    def formal_type(self, position):
        return self.schema.inputs[min(position, len(self.schema.inputs) - 1)].type_str

    def dtype(self, position):
        formal = self.formal_type(position)
        return self.types[formal] if formal in self.types else numeric_types([formal])[0]

    def type_number(self, variable):
        return helper.np_dtype_to_tensor_dtype(self.types[variable])

    def between(self, low, high):
        return self.random.randint(low, high)

    def several(self, count, low, high):
        return [self.between(low, high) for _ in range(count)]

    def real(self, low, high):
        return self.random.uniform(low, high)

    def one_of(self, *choices):
        return self.random.choice(choices)

    def flag(self):
        return self.between(0, 1)

    def maybe(self, value):
        return self.one_of(value, value, None)

    def size(self):
        return 0 if self.random.random() < 0.04 else self.one_of(1, 2, 3, 4, 5, 9)

    def shape(self, least=0, most=4, empty=True):
        rank = self.between(least, most)
        if most > 3 and self.random.random() < 0.04:
            return self.several(self.between(9, 10), 1, 2)
        shape = [self.size() or int(not empty) for _ in range(rank)]
        # A long axis takes other paths: vectors with tails, and work shared among threads.
        if most > 3 and shape and math.prod(shape) < 100 and self.random.random() < 0.15:
            shape[self.between(0, rank - 1)] = self.one_of(33, 130, 1100)
        return shape

    def broadcast_to(self, shape):
        """A shape that broadcasts to `shape`."""
        kept = shape[self.one_of(0, self.between(0, len(shape))) :]
        return [self.one_of(size, size, 1) for size in kept]

    def signed(self, axis, rank):
        """Counted from either end, where the version allows that."""
        return axis - rank if self.opset >= 11 and self.flag() else axis

    def axis(self, rank):
        return self.signed(self.between(0, rank - 1), rank)

    def axes(self, rank, least=1):
        chosen = self.random.sample(range(rank), self.between(min(least, rank), rank))
        return [self.signed(axis, rank) for axis in chosen]

    def node(self, *inputs, outputs=None, **named):
        """A name becomes an attribute, an input or nothing, as the version has it."""
        inputs = list(inputs[: self.schema.max_input])
        attributes = []
        for name, value in named.items():
            if value is None:
                continue
            if name in self.schema.attributes:
                kind = self.schema.attributes[name].type.value
                attributes.append(helper.make_attribute(name, value, attr_type=kind))
            elif (position := self._position_of(name)) is not None:
                inputs += [None] * (position + 1 - len(inputs))
                inputs[position] = value
        while inputs and inputs[-1] is None:
            inputs.pop()
        names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
        self.inputs = {name: self._array(i, inputs[i]) for i, name in enumerate(names) if name}
        count = outputs or self.between(1, self.schema.max_output)
        self.proto = helper.make_node(self.op, names, [f"y{i}" for i in range(count)])
        self.proto.attribute.extend(attributes)

    def _position_of(self, name):
        names = [formal.name.lower() for formal in self.schema.inputs]
        return names.index(name) if name in names else None

    def _array(self, position, value):
        dtype = self.dtype(position)
        if isinstance(value, Values):
            return value.drawn(dtype, self.rng)
        return np.asarray(value).astype(dtype)
