"""Writing a model node by node."""

import numpy as np
from onnx import helper

from support import model_from_nodes


class Graph:
    """Collects nodes. An operand is a name, or an array that becomes an initializer."""

    def __init__(self):
        self.nodes = []
        self.weights = {}

    def add(self, op, *operands, **attributes):
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                name = f"w{len(self.weights)}"
                self.weights[name] = np.asarray(operand)
                operand = name
            names.append(operand)
        result = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [result], result, **attributes))
        return result

    def scaled(self, op, x, scale, zero=0, dtype=np.int8, **attributes):
        scale = np.asarray(scale, np.float32)
        return self.add(op, x, scale, np.full(scale.shape, zero).astype(dtype), **attributes)

    def quantize(self, *arguments, **options):
        return self.scaled("QuantizeLinear", *arguments, **options)

    def dequantize(self, *arguments, **options):
        return self.scaled("DequantizeLinear", *arguments, **options)

    def pair(self, x, *arguments, **options):
        return self.dequantize(self.quantize(x, *arguments, **options), *arguments, **options)

    def model(self, inputs, *outputs):
        return model_from_nodes(self.nodes, inputs, outputs, self.weights)
