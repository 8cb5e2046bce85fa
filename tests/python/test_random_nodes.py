"""Each version of each operator, in each of its types, with random attributes, shapes and values.

BURNISH_TEST_SEEDS=FIRST:LAST chooses other nodes, such as 0:20 for a long run.
"""

import numpy as np
import onnx
import pytest

import burnish
from onnx_schemas import schemas
from random_nodes import GENERATORS, Draw, type_count
from random_nodes.oracles import agree, answers, model_of
from support import chosen_seeds

SEEDS = chosen_seeds(1)
DRAWN = [schema for schema in schemas() if schema.name in GENERATORS and not schema.deprecated]

# Infinities and NaNs are among the values.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run(draw, device, output_types):
    """Some of the inputs become constants, and in half of the models every size is symbolic."""
    constants = [name for name in draw.inputs if draw.real(0, 1) < (0.1 if name == "x0" else 0.5)]
    feed = {name: x for name, x in draw.inputs.items() if name not in constants}
    symbolic = {name: (x.dtype, [None] * x.ndim) for name, x in feed.items()}
    model = model_of(draw, draw.one_of(feed, symbolic), constants)
    for output, dtype in zip(model.graph.output, output_types, strict=True):
        output.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    # At level 0 the tuner checks nothing, so it cannot hide a wrong kernel by passing it over.
    return list(
        burnish.build(model, device=device, tf32=False, optimization_level=0).run(feed).values()
    )


def check(draw, device):
    case = f"{draw.proto}\n{draw.inputs}"
    got, others = None, {}
    for name, want, precision in answers(draw):
        got = got or run(draw, device, [y.dtype for y in want])
        if all(agree(ours, theirs, precision) for ours, theirs in zip(got, want, strict=True)):
            return
        others.setdefault(name, want)
    with np.printoptions(threshold=200):
        pytest.fail(f"no oracle agrees on {case}\nburnish: {got}\n{others}")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("schema", DRAWN, ids=lambda s: f"{s.name}-{s.since_version}")
def test_random_nodes(schema, seed, device):
    count = type_count(schema)
    for index in range(seed * count, (seed + 1) * count):
        check(Draw(schema, index), device)


def test_only_control_flow_containers_and_random_numbers_are_left_to_other_tests():
    left = {schema.name for schema in schemas()} - set(GENERATORS)
    families = ("Sequence", "Optional", "Random")
    left = {name for name in left if not any(family in name for family in families)}
    assert left == {"Bernoulli", "If", "Loop", "Multinomial", "Scan"}
