"""The model that the tests of the tool and the API share. tests/data has engines built from it."""

import numpy as np

from support import model_from_text

WEIGHT = np.arange(12, dtype=np.float32).reshape(4, 3) / 8 - 0.5
TABLE = np.arange(15, dtype=np.float32).reshape(5, 3)
SHAPES = {"x": ((1, 4), (2, 4), (8, 4)), "ids": ((1,), (2,), (8,))}
SHAPE_FLAGS = ["--minShapes=x:1x4,ids:1", "--optShapes=x:2x4,ids:2", "--maxShapes=x:8x4,ids:8"]


def model():
    graph = """
        lookup (float[n, 4] x, int64[n] ids) => (float[n, 3] y, float[n, 3] rows) {
            [project] projected = MatMul(x, weight)
            [rectify] rectified = Relu(projected)
            [pick] rows = Gather(table, ids)
            [combine] y = Add(rectified, rows)
        }"""
    return model_from_text(graph, {"weight": WEIGHT, "table": TABLE})


def inputs(count=2, seed=0):
    """Small whole numbers, so that the results are exact in fp16 and TF32 too."""
    rng = np.random.default_rng(seed)
    return {
        "x": rng.integers(-4, 5, (count, 4)).astype(np.float32),
        "ids": rng.integers(0, len(TABLE), count),
    }


def expected(feed):
    rows = TABLE[feed["ids"]]
    return {"y": np.maximum(feed["x"] @ WEIGHT, 0) + rows, "rows": rows}
