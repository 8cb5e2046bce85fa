"""Writes a small image classifier with random weights: python make_model.py model.onnx"""

import sys

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

GRAPH = """
<ir_version: 10, opset_import: ["": 21]>
classifier (float[batch, 3, 64, 64] image) => (float[batch, 10] probabilities) {
    stem = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (image, stem_weight)
    skip = Relu(stem)
    first = Conv <pads = [1, 1, 1, 1]> (skip, first_weight)
    hidden = Relu(first)
    second = Conv <pads = [1, 1, 1, 1]> (hidden, second_weight)
    sum = Add(second, skip)
    features = Relu(sum)
    pooled = GlobalAveragePool(features)
    flat = Flatten(pooled)
    logits = Gemm <transB = 1> (flat, head_weight)
    probabilities = Softmax(logits)
}
"""
WEIGHT_SHAPES = {
    "stem_weight": (32, 3, 3, 3),
    "first_weight": (32, 32, 3, 3),
    "second_weight": (32, 32, 3, 3),
    "head_weight": (10, 32),
}


def make_model() -> onnx.ModelProto:
    model = onnx.parser.parse_model(GRAPH)
    rng = np.random.default_rng(0)
    for name, shape in WEIGHT_SHAPES.items():
        weight = rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    return model


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    onnx.save(make_model(), sys.argv[1])
