"""Single operators against onnxruntime, on the attributes and sizes that the node tests leave out.

Each case is built twice: for its own shapes, and with every size symbolic.
"""

from itertools import product

import numpy as np
import pytest
from onnx import helper, shape_inference

from support import check_against_onnxruntime, model_from_nodes

RNG = np.random.default_rng(1)
END = np.iinfo(np.int64).max
CASES = []


class Fixed:
    """An input that is an initializer."""

    def __init__(self, values, dtype=np.int64):
        self.array = np.asarray(values, dtype)


def floats(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int64):
    return RNG.integers(low, high, shape).astype(dtype)


def weights(*shape):
    return Fixed(floats(*shape), np.float32)


def case(op, *inputs, outputs=1, opset=21, **attributes):
    CASES.append(pytest.param(op, inputs, outputs, opset, attributes, id=f"{op}-{len(CASES)}"))


def add_slicing():
    bounds = [(0, END, 1), (-3, -1, 1), (-1, -END - 1, -1), (9, 0, -2), (4, 2, 1), (-20, 20, 3)]
    for start, end, step in [*bounds, (1, 2**31 - 1, 2), (-20, -30, -1)]:
        case("Slice", floats(3, 7), Fixed([start]), Fixed([end]), Fixed([-1]), Fixed([step]))
        case("Slice", floats(3, 7), *(np.array([v]) for v in (start, end, 1, step)))
    case("Slice", floats(0, 4), Fixed([-1]), Fixed([-END]), Fixed([0]), Fixed([-1]))
    case("Slice", floats(3, 7), starts=[1], ends=[1000], axes=[1], opset=9)
    for mode, pads in product(["constant", "reflect", "edge"], [[1, 2, 0, 3], [0, -1, 2, 2]]):
        case("Pad", floats(4, 6), Fixed(pads), mode=mode)
        case("Pad", floats(4, 6), np.array(pads), mode=mode)
    case("Pad", floats(4, 6), Fixed([1, 2, 0, 3]), mode="wrap")
    case("Pad", floats(4, 6), pads=[1, 0, 0, 2], value=2.5, opset=10)
    case("Split", floats(7, 2), num_outputs=3, outputs=3)
    case("Split", floats(2, 7), axis=1, split=[3, 0, 4], outputs=3, opset=11)
    case("Concat", floats(2, 0), floats(2, 3), floats(2, 1), axis=-1)
    case("Tile", floats(2, 3), np.array([0, 2]))
    case("Expand", floats(3, 1), np.array([2, 1, 0]))
    case("Reshape", floats(2, 3, 4), np.array([0, -1, 2]))
    case("Reshape", floats(0, 3, 4), Fixed([-1, 12]))
    case("Squeeze", floats(1, 3, 1))
    case("Transpose", floats(*[2] * 10), perm=[9, 0, 8, 1, 7, 2, 6, 3, 5, 4])
    case("Trilu", floats(2, 3, 5), np.array(-1), upper=0)


def add_arithmetic():
    for left, right in [((0, 1), (1, 3)), ((1,), (0,)), ((2, 1, 3), (4, 1)), ((), (2,))]:
        case("Add", floats(*left), floats(*right))
    big = np.array([2**62 + 3, -(2**62) - 5, 2**53 + 1, -7, 7])
    for fmod in (0, 1):
        case("Mod", big // (1024**4 if fmod else 1), np.array([10, 7, -3, 2, -2]), fmod=fmod)
    case("Div", big, np.array([10, 7, -3, 2, -2]))
    case("Pow", integers(-3, 4, 6), integers(0, 5, 6))
    case("Sum", floats(2, 1, dtype=np.float64), floats(3, dtype=np.float64))
    case("Clip", floats(9), min=-0.5, opset=10)
    case("Softmax", floats(2, 3, 4), axis=1, opset=11)
    case("LogSoftmax", floats(2, 3, 4) * 100, axis=0)
    case("Hardmax", floats(2, 3, 4), axis=1, opset=11)
    case("Softplus", floats(9) * 60)
    for op in ["Sum", "Max", "Prod", "L2", "LogSumExp", "Mean"]:
        case(f"Reduce{op}", floats(3, 4, 5), Fixed([0, -1]), keepdims=0)
    case("ReduceSum", floats(3, 0), Fixed([1]))
    case("ReduceMean", integers(-9, 9, 3, 4, dtype=np.int32), Fixed([1]))
    for last in (0, 1):
        case("ArgMax", integers(0, 3, 5, 9, dtype=np.int32), axis=1, select_last_index=last)
    case("CumSum", floats(3, 300), Fixed(1), exclusive=1, reverse=1)
    case("Range", np.array(10), np.array(-3), np.array(-4))
    case("Range", np.array(3), np.array(1), np.array(1))


def add_indexing():
    case("Gather", floats(3, 5, 2), integers(-5, 5, 2, 2, dtype=np.int32), axis=1)
    case("Gather", floats(3, 5), Fixed(-1), axis=1)
    case("Gather", floats(3, 5), integers(0, 1, 0))
    case("GatherElements", floats(4, 5), integers(-4, 4, 6, 3))
    case("GatherND", floats(2, 4, 5), integers(-4, 4, 2, 3, 1), batch_dims=1)
    for reduction in ["add", "mul", "min", "max"]:
        updates = integers(-2, 3, 40, 3).astype(np.float32)
        data = integers(-2, 3, 4, 3).astype(np.float32)
        case("ScatterND", data, integers(-4, 4, 40, 1), updates, reduction=reduction)
        case("ScatterElements", data, integers(-4, 4, 40, 3), updates, reduction=reduction)
    case("TopK", integers(0, 900, 2, 6000).astype(np.float32), Fixed([5000]), outputs=2)
    case("TopK", floats(7, 3), np.array([2]), axis=0, largest=0, outputs=2)
    for mask in [integers(0, 2, 3, 4, 5), integers(0, 1, 2, 3), integers(0, 1, 0, 3)]:
        case("NonZero", mask)
    case("Compress", floats(3, 5), integers(0, 2, 4, dtype=bool), axis=1)
    for in_order in (0, 1):
        case("Unique", integers(0, 9, 40), sorted=in_order, outputs=4)
        case("Unique", integers(0, 2, 2, 9, 2), axis=1, sorted=in_order, outputs=4)
    case("OneHot", integers(-4, 4, 2, 3), np.array(4), Fixed([2, 5]), axis=1)
    case("ReverseSequence", floats(4, 3, 2), np.array([4, 1, 2]))


def add_windows():
    for ceil_mode, (strides, pads) in product((0, 1), [(2, [0, 1, 1, 1]), (3, [2, 0, 2, 1])]):
        geometry = {"kernel_shape": [3, 2], "strides": [strides, 2], "pads": pads}
        geometry["ceil_mode"] = ceil_mode
        case("MaxPool", floats(2, 3, 7, 6), outputs=2, storage_order=ceil_mode, **geometry)
        case("LpPool", floats(1, 2, 7, 6), p=3, **geometry)
        for counted in (0, 1):
            case("AveragePool", floats(1, 2, 7, 6), count_include_pad=counted, **geometry)
    case("AveragePool", floats(1, 2, 9), kernel_shape=[3], dilations=[2], pads=[2, 1], ceil_mode=1)
    for auto_pad in ["SAME_UPPER", "SAME_LOWER", "VALID"]:
        case("AveragePool", floats(1, 2, 8), kernel_shape=[3], strides=[2], auto_pad=auto_pad)
        case("Conv", floats(2, 4, 8, 5), weights(6, 2, 3, 2), group=2, auto_pad=auto_pad)
        case("ConvTranspose", floats(1, 2, 4), weights(2, 3, 3), strides=[2], auto_pad=auto_pad)
    for stride, dilation, size in product((1, 2, 3), (1, 2), (2, 5)):
        geometry = {"strides": [stride, 2], "dilations": [dilation, 1], "pads": [size - 1, 0, 1, 2]}
        inputs = floats(2, 4, 5, 3), weights(4, 3, size, 4), weights(6)
        case("ConvTranspose", *inputs, group=2, output_padding=[stride - 1, 1], **geometry)
    case("ConvTranspose", floats(1, 2, 3, 2, 2), weights(2, 2, 1, 2, 3), strides=[2, 2, 2])
    case("ConvTranspose", floats(1, 2, 4), weights(2, 3, 4), strides=[2], output_shape=[7])
    case("GlobalLpPool", floats(2, 3, 4, 5), p=3)
    case("Col2Im", floats(2, 8, 12), Fixed([5, 4]), Fixed([2, 2]), strides=[1, 1])
    case("LRN", floats(2, 5, 3, 3), size=3, alpha=0.5)
    case("InstanceNormalization", floats(2, 3, 5) + 5, weights(3), weights(3))
    variance = Fixed(np.full((3, 4), 2), np.float32)
    statistics = [weights(3, 4), weights(3, 4), weights(3, 4), variance]
    case("BatchNormalization", floats(2, 3, 4), *statistics, spatial=0, opset=7)


def add_sampling():
    coordinates = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric"]
    for mode, name in product(["nearest", "linear", "cubic"], [*coordinates, "align_corners"]):
        method = {"mode": mode, "coordinate_transformation_mode": name}
        case("Resize", floats(1, 2, 5, 8), None, None, Fixed([1, 2, 12, 3]), **method)
        scales = Fixed([1, 1, 1.7, 0.6], np.float32)
        opset = 19 if name == "half_pixel_symmetric" else 18
        case("Resize", floats(1, 2, 5, 8), None, scales, opset=opset, **method)
    for rounding, name in product(["floor", "ceil", "round_prefer_ceil"], coordinates[::3]):
        method = {"nearest_mode": rounding, "coordinate_transformation_mode": name}
        case("Resize", floats(2, 4), None, Fixed([3, 2], np.float32), **method)
    for mode in ["linear", "cubic"]:
        case("Resize", floats(1, 1, 9, 12), None, None, Fixed([1, 1, 4, 3]), mode=mode, antialias=1)
    for mode in ["nearest", "linear"]:
        case("Resize", floats(1, 2, 4, 4), Fixed([1, 1, 2, 1.5], np.float32), mode=mode, opset=10)
        case("Upsample", floats(1, 2, 3, 4), scales=[1.0, 1.0, 2.0, 3.0], mode=mode, opset=7)
    for mode, padding, aligned in product(
        ["linear", "nearest"], ["zeros", "border", "reflection"], (0, 1)
    ):
        method = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
        case("GridSample", floats(2, 2, 3, 4, 5), floats(2, 2, 3, 2, 3), **method)
    case("GridSample", floats(1, 2, 4, 5), floats(1, 3, 3, 2), mode="cubic")
    boxes = np.array([[1, 2, 9, 7], [-3, 0, 4, 20], [5, 5, 5.5, 5.2]], np.float32)
    for ratio, opset in product((0, 2), (10, 16)):
        shape = {"output_height": 3, "output_width": 2, "sampling_ratio": ratio}
        case("RoiAlign", floats(2, 3, 9, 8), boxes, np.array([1, 0, 1]), opset=opset, **shape)
    regions = np.concatenate([np.float32([[1], [0], [1]]), boxes], 1)
    case("MaxRoiPool", floats(2, 3, 9, 8), regions, pooled_shape=[3, 2], spatial_scale=0.8)
    for centred, least in product((0, 1), (0.2, 9)):
        limits = (
            Fixed([END if centred else 7]),
            Fixed([0.3], np.float32),
            Fixed([least], np.float32),
        )
        inputs = np.abs(floats(2, 60, 4)), floats(2, 3, 60), *limits
        case("NonMaxSuppression", *inputs, center_point_box=centred)


def add_matrices():
    for left, right in [
        ((3,), (2, 3, 4)),
        ((2, 1, 2, 3), (4, 3, 2)),
        ((2, 0), (0, 3)),
        ((3,), (3,)),
    ]:
        case("MatMul", floats(*left), floats(*right))
    equations = {
        "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
        "ij,jk,kl": [(2, 3), (3, 4), (4, 2)],
        "...ij,...j->...i": [(2, 3, 4, 5), (1, 3, 5)],
        "iij->j": [(3, 3, 2)],
        "i,j->ji": [(3,), (4,)],
        "abc,bd->": [(2, 3, 4), (3, 2)],
    }
    for equation, shapes in equations.items():
        case("Einsum", *(floats(*shape) for shape in shapes), equation=equation)
    case("Det", floats(2, 3, 5, 5))
    case("Det", np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 6]]))
    for length, inverse in product((7, 128), (0, 1)):
        case("DFT", floats(2, length, 2, dtype=np.float64), inverse=inverse)
    case("DFT", floats(2, 300, 1, dtype=np.float64), np.array(256), onesided=1)
    case("STFT", floats(2, 300, 1) / 8, Fixed(40), weights(128))


def add_quantization():
    scale, zero = Fixed(0.05, np.float32), Fixed(131, np.uint8)
    scales = Fixed([0.02, 0.1, 0.5], np.float32)
    case("QuantizeLinear", np.arange(-300, 300, dtype=np.float32) / 4, Fixed(0.5, np.float32), zero)
    case("QuantizeLinear", floats(4, 3) * 3, scales, Fixed([0, -5, 9], np.int8), axis=-1)
    case("DequantizeLinear", integers(-128, 128, 3, 4, dtype=np.int8), scales, axis=0)
    case("DequantizeLinear", integers(0, 256, 2, 7, dtype=np.uint8), weights(2, 3), block_size=3)
    image = integers(0, 256, 2, 2, 5, 5, dtype=np.uint8)
    filters = Fixed(integers(0, 256, 3, 2, 3, 3), np.uint8)
    result = Fixed(7.3, np.float32), Fixed(100, np.uint8), Fixed([500, -900, 7], np.int32)
    case("QLinearConv", image, scale, zero, filters, scales, zero, *result, pads=[1, 0, 2, 1])
    case("ConvInteger", image, filters, zero, zero, pads=[1, 1, 1, 1], strides=[2, 1])
    columns = Fixed(integers(0, 256, 5, 3), np.uint8)
    case("MatMulInteger", image, columns, zero, Fixed([1, 2, 3], np.uint8))


add_slicing()
add_arithmetic()
add_indexing()
add_windows()
add_sampling()
add_matrices()
add_quantization()


@pytest.mark.parametrize(("op", "inputs", "outputs", "opset", "attributes"), CASES)
def test_operator(op, inputs, outputs, opset, attributes, device):
    named = {f"x{i}": value for i, value in enumerate(inputs)}
    names = [name if value is not None else "" for name, value in named.items()]
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op, names, results, **attributes)
    constants = {name: value.array for name, value in named.items() if isinstance(value, Fixed)}
    feed = {name: value for name, value in named.items() if isinstance(value, np.ndarray)}
    symbolic = {name: (value.dtype, [None] * value.ndim) for name, value in feed.items()}
    for declared in (feed, symbolic):
        model = model_from_nodes([node], declared, results, constants, opset)
        # A model whose inputs decide its structure must declare the types of its outputs.
        check_against_onnxruntime(shape_inference.infer_shapes(model), device, feed)
