"""TensorRT's layers that compute, against their documented formulas."""

import math

import ml_dtypes
import numpy as np
import pytest

import burnish
import burnish.tensorrt as trt
from hand_made import Net, changed, normal, with_inputs

erf = np.vectorize(math.erf)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def test_activations(planned_device):
    net, x, a, b = Net(), normal(3, 7), 0.3, 0.8
    formulas = {
        "RELU": np.maximum(x, 0),
        "SIGMOID": 1 / (1 + np.exp(-x)),
        "TANH": np.tanh(x),
        "LEAKY_RELU": np.where(x >= 0, x, a * x),
        "ELU": np.where(x >= 0, x, a * np.expm1(x)),
        "SELU": b * np.where(x > 0, x, a * np.expm1(x)),
        "SOFTSIGN": x / (1 + np.abs(x)),
        "SOFTPLUS": a * np.log(np.exp(b * x) + 1),
        "CLIP": x.clip(a, b),
        "HARD_SIGMOID": (a * x + b).clip(0, 1),
        "SCALED_TANH": a * np.tanh(b * x),
        "THRESHOLDED_RELU": np.where(x > a, x, 0),
        "GELU_ERF": 0.5 * x * (1 + erf(x * 0.5**0.5)),
        "GELU_TANH": 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (0.044715 * x**3 + x))),
    }
    given = net.input(x)
    net.check(
        planned_device,
        *(
            (changed(net.add_activation(given, kind), alpha=a, beta=b), formulas[kind.name])
            for kind in trt.ActivationType
        ),
        (net.add_activation(given, trt.ActivationType.SOFTPLUS), np.log1p(np.exp(x))),
        (net.add_parametric_relu(given, net.constant(x[:1])), np.where(x > 0, x, x * x[:1])),
    )


def test_unary_operations(planned_device):
    net, x = Net(), np.float32([0.1, 0.5, 0.9])
    arguments = {
        "ACOSH": x + 1,
        "NOT": x > 0.3,
        **dict.fromkeys(["ISINF", "ISNAN"], np.float32([np.nan, -np.inf, 1])),
        **dict.fromkeys(["ROUND", "SIGN", "CEIL", "FLOOR", "ABS"], np.float32([-1.5, 0, 2.5])),
    }
    renamed = {"RECIP": np.reciprocal, "NEG": np.negative, "ERF": erf, "NOT": np.logical_not}
    cases = []
    for operation in trt.UnaryOperation:
        name, argument = operation.name.lower(), arguments.get(operation.name, x)
        function = (
            renamed.get(operation.name) or getattr(np, name, None) or getattr(np, "arc" + name[1:])
        )
        cases.append((net.add_unary(net.input(argument), operation), function(argument)))
    net.check(planned_device, *cases)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_elementwise_operations(planned_device, dtype):
    net, a, b = Net(), dtype([[-7], [2], [9]]), dtype([[-2, 2, 3]])
    formulas = {
        "SUM": a + b,
        "PROD": a * b,
        "SUB": a - b,
        "FLOOR_DIV": a // b,
        "MAX": np.maximum(a, b),
        "MIN": np.minimum(a, b),
        "DIV": (a / b).astype(dtype),
        "EQUAL": a == b,
        "GREATER": a > b,
        "LESS": a < b,
    }
    left, right = net.input(a, [0]), net.input(b)
    p, q = net.input(a > 0), net.input(b > 0)
    net.check(
        planned_device,
        *((net.combine(name, left, right), want) for name, want in formulas.items()),
        (net.combine("POW", left, net.input(abs(b))), a ** abs(b)),
        (net.combine("AND", p, q), (a > 0) & (b > 0)),
        (net.combine("OR", p, q), (a > 0) | (b > 0)),
        (net.combine("XOR", p, q), (a > 0) ^ (b > 0)),
        (net.add_select(p, left, right), np.where(a > 0, a, b)),
    )


def test_conversions(planned_device):
    net, x = Net(), normal(6) * 4
    given, half = net.input(x), x.astype(np.float16)
    typed = net.add_identity(given)
    typed.set_output_type(0, trt.int32)
    net.check(
        planned_device,
        (net.add_cast(given, trt.int64), x.astype(np.int64)),
        (changed(net.add_cast(given, trt.int64), to_type=trt.float16), half),
        (typed, x.astype(np.int32)),
        (net.add_identity(given), x),
        (net.add_identity(given), x),
        (net.combine("SUM", given, net.input(half)), x + half),
    )


def test_scale(planned_device):
    net, x = Net(), np.abs(normal(2, 3, 4, 5))
    given, mode = net.input(x, [0]), trt.ScaleMode
    two, each, every = np.float32([2]), np.abs(normal(3)), np.abs(normal(3, 4, 5))
    channels = each[:, None, None]
    net.check(
        planned_device,
        (net.add_scale(given, mode.UNIFORM, two, None, two), (x + 2) ** 2),
        (
            net.add_scale(given, mode.CHANNEL, each, each * 2, each),
            (x * channels * 2 + channels) ** channels,
        ),
        (net.add_scale(given, mode.CHANNEL, scale=each, power=np.ones(3, "f")), x * channels),
        (net.add_scale(given, mode.ELEMENTWISE, every), x + every),
        (net.add_scale_nd(given, mode.CHANNEL, every[0, 0], channel_axis=3), x + every[0, 0]),
        (net.add_scale_nd(given, mode.ELEMENTWISE, None, every[0], None, 2), x * every[0]),
    )


def test_products(planned_device):
    net, a, b, v = Net(), normal(2, 3, 4), normal(1, 4, 5), normal(2, 4)
    plain, turned, vector = trt.MatrixOperation
    x, y, z = net.input(a, [1]), net.constant(b), net.input(v)
    net.check(
        planned_device,
        (net.add_matrix_multiply(x, plain, y, plain), a @ b),
        (net.add_matrix_multiply(y, turned, x, turned), (a @ b).transpose(0, 2, 1)),
        (net.add_matrix_multiply(x, plain, z, vector), np.einsum("nij,nj->ni", a, v)),
        (net.add_matrix_multiply(z, vector, y, plain), v @ b[0]),
        (net.add_matrix_multiply(z, vector, z, vector), (v * v).sum(1)),
        (net.add_einsum([x, z], "nij,mj->mni"), np.einsum("nij,mj->mni", a, v)),
    )


def test_reductions(planned_device):
    net, x = Net(), normal(2, 3, 4)
    given, axis = net.input(x, [0, 2]), net.constant(-1, np.int32)
    functions = zip(
        list(trt.ReduceOperation)[:5], [np.sum, np.prod, np.max, np.min, np.mean], strict=True
    )
    add = trt.CumulativeOperation.SUM
    net.check(
        planned_device,
        *((net.add_reduce(given, kind, 0b101, False), f(x, (0, 2))) for kind, f in functions),
        (net.add_reduce(given, trt.ReduceOperation.SUM, 0b10, True), x.sum(1, keepdims=True)),
        (net.add_cumulative(given, axis, add, False, False), x.cumsum(-1)),
        (net.add_cumulative(given, axis, add, True, True), x[..., ::-1].cumsum(-1)[..., ::-1] - x),
    )


def test_softmax(planned_device):
    net, x, lengths = Net(), normal(2, 3, 4, 5), np.int32([[[2], [5], [0], [1]]])
    given, counts = net.input(x), np.arange(5) < lengths
    shares = np.exp(x[0, :1]) * counts
    assert net.add_softmax(given).axes == 0b10
    net.check(
        planned_device,
        (net.add_softmax(given), softmax(x, 1)),
        (net.add_softmax(net.input(x[0, 0])), softmax(x[0, 0], 0)),
        (changed(net.add_softmax(given), axes=1 << 2), softmax(x, 2)),
        (
            net.add_ragged_softmax(net.input(x[0, :1]), net.input(lengths)),
            shares / shares.sum(-1, keepdims=True).clip(1e-30),
        ),
    )


def test_normalization(planned_device):
    def standard(x, axes, epsilon=1e-5):
        return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)

    net, x = Net(), normal(2, 6, 3, 4)
    given = net.input(x, [0, 2])
    last, each, few = normal(1, 1, 1, 4), normal(1, 6, 1, 1), normal(1, 2, 1, 1)
    grouped = standard(x.reshape(2, 2, -1), 2).reshape(x.shape)

    def norm(add, scale, axes, **settings):
        return changed(add(given, net.constant(scale), net.constant(scale + 1), axes), **settings)

    def affine(y, scale):
        return y * scale + scale + 1

    first, second = net.add_normalization, net.add_normalization_v2
    net.check(
        planned_device,
        (norm(first, last, 0b1000, epsilon=0.1), affine(standard(x, 3, 0.1), last)),
        (norm(first, each, 0b0010), affine(standard(x, 1), each)),
        (norm(second, each, 0b1100), affine(standard(x, (2, 3)), each)),
        (norm(first, few, 0b1100, num_groups=2), affine(grouped, few.repeat(3, 1))),
        (norm(second, each, 0b1100, num_groups=2), affine(grouped, each)),
    )


@pytest.mark.parametrize(
    ("stored", "low", "high", "dtype"),
    [
        (trt.int8, -128, 127, np.int8),
        (trt.int4, -8, 7, np.int8),
        (trt.fp8, -448, 448, ml_dtypes.float8_e4m3fn),
        (trt.fp4, -6, 6, ml_dtypes.float4_e2m1fn),
    ],
)
def test_quantization(planned_device, stored, low, high, dtype):
    net, x = Net(), normal(4, 8) * 5
    given, cases = net.input(x), []
    for scale, spread, settings in [
        (np.float32(1 / 32), np.float32(1 / 32), {}),
        (np.float32([1, 2, 0.5, 0.25]), np.float32([[1], [2], [0.5], [0.25]]), {"axis": 0}),
        (2 ** np.float32([[0, -1]] * 4), 2 ** np.float32([0] * 4 + [-1] * 4), {}),
        (np.float32([[1], [2]]), np.float32([[1], [1], [2], [2]]), {"block_shape": (2, -1)}),
    ]:
        steps = (x / spread).clip(low, high)
        steps = (steps.round() if dtype == np.int8 else steps).astype(dtype).astype(np.float32)
        scales = net.constant(scale)
        narrow = changed(net.add_quantize(given, scales, stored), **settings).get_output(0)
        assert narrow.dtype == stored
        cases.append((changed(net.add_dequantize(narrow, scales), **settings), steps * spread))
    net.check(planned_device, *cases, portable=False)


def test_weights_of_four_bits_lie_two_to_a_byte(planned_device):
    net, packed = Net(), np.uint8([0x21, 0xF8, 0x70])
    steps = net.add_constant((2, 3), trt.Weights(trt.int4, packed.ctypes.data, 6)).get_output(0)
    wide = net.add_dequantize(steps, net.constant(0.5, np.float32), trt.float32).get_output(0)
    total = net.combine("SUM", wide, net.input(np.ones((1, 1), np.float32)))
    net.check(planned_device, (total, np.float32([[1, 2, -8], [-1, 0, 7]]) / 2 + 1))


def test_dynamic_quantization(planned_device):
    net, x = Net(), normal(2, 32)
    scales = (np.abs(x).reshape(2, 2, 16).max(2) / 6 / 0.5).astype(ml_dtypes.float8_e4m3fn)
    spread = scales.astype(np.float32).repeat(16, 1) * 0.5
    want = (x / spread).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).astype(np.float32) * spread
    given, outer, cases = net.input(x), net.constant(0.5, np.float32), []
    for layer in (
        net.add_dynamic_quantize(given, -1, 16, trt.fp4, trt.fp8),
        net.add_dynamic_quantize_v2(given, (1, 16), trt.fp4, trt.fp8),
    ):
        layer.set_input(1, outer)
        wide_scales = net.add_dequantize(layer.get_output(1), outer).get_output(0)
        cases.append((net.add_dequantize(layer.get_output(0), wide_scales), want))
    net.check(planned_device, *cases, portable=False)


def attended(q, k, v, visible=True, added=0):
    k, v = (each.repeat(q.shape[1] // k.shape[1], 1) for each in (k, v))
    return softmax(np.where(visible, q @ k.swapaxes(2, 3) + added, -np.inf)) @ v


def test_attention(planned_device):
    net, arrays = (
        Net(),
        (normal(2, 4, 3, 8) / 3, normal(2, 2, 5, 8), normal(2, 2, 5, 8)[::-1].copy()),
    )
    qkv, bias = [net.input(each) for each in arrays], normal(2, 1, 3, 5)

    def attention(causal=False, **settings):
        return changed(
            net.add_attention(*qkv, trt.AttentionNormalizationOp.SOFTMAX, causal), **settings
        )

    visible = (bias > 0) | (np.arange(5) == 0)
    net.check(
        planned_device,
        (attention(), attended(*arrays)),
        (attention(causal=True), attended(*arrays, np.tri(3, 5))),
        (attention(mask=net.input(bias)), attended(*arrays, added=bias)),
        (attention(mask=net.input(visible)), attended(*arrays, visible)),
    )
    assert net.get_layer(0).type == trt.LayerType.ATTENTION_INPUT


def test_attention_beyond_onnxs(planned_device):
    net, (q, k, v) = Net(), (normal(2, 2, 3, 8) / 3, normal(2, 2, 5, 8), normal(2, 2, 5, 8) + 1)
    qkv, lengths = [net.input(each) for each in (q, k, v)], np.int32([2, 5])
    none, soft = trt.AttentionNormalizationOp
    plain = trt.CausalMaskKind.NONE
    packed = changed(
        net.add_attention_v2(net.input(q.swapaxes(1, 2).reshape(6, 2, 8)), *qkv[1:], soft, plain),
        query_form=trt.AttentionIOForm.PACKED_NHD,
        query_lengths=net.input(np.int32([0, 3, 6])),
    )
    # A GPU's fused kernel would keep the precision of a softmax's weights, so this has none.
    rounded = changed(
        net.add_attention(*qkv, none, False),
        normalization_quantize_scale=net.constant(1 / 4, np.float32),
        normalization_quantize_to_type=trt.int8,
    )
    net.check(
        planned_device,
        (net.add_attention(*qkv, none, False), q @ k.swapaxes(2, 3) @ v),
        (
            net.add_attention_v2(*qkv, soft, trt.CausalMaskKind.LOWER_RIGHT),
            attended(q, k, v, np.tri(3, 5, 2)),
        ),
        (
            changed(net.add_attention(*qkv, soft, False), key_value_lengths=net.input(lengths)),
            attended(q, k, v, np.arange(5) < lengths[:, None, None, None]),
        ),
        (packed, attended(q, k, v).swapaxes(1, 2).reshape(6, 2, 8)),
        (rounded, (q @ k.swapaxes(2, 3) * 4).round() / 4 @ v),
        portable=False,
    )


def test_rotary_embedding(planned_device):
    net, x, angles, places = (
        Net(),
        normal(2, 2, 3, 8),
        normal(6, 4),
        np.int32([[0, 5, 2], [1, 1, 4]]),
    )

    def rotated(first, second, turns):
        y, cos, sin = x.copy(), np.cos(turns)[:, None], np.sin(turns)[:, None]
        y[..., first] = x[..., first] * cos - x[..., second] * sin
        y[..., second] = x[..., first] * sin + x[..., second] * cos
        return y

    def layer(table, *settings):
        tables = net.constant(np.cos(table)), net.constant(np.sin(table))
        return net.add_rotary_embedding(given, *tables, *settings)

    given, few = net.input(x), angles[places][..., :2]
    net.check(
        planned_device,
        (
            with_inputs(layer(angles, False, 0), {3: net.input(places)}),
            rotated(slice(4), slice(4, 8), angles[places]),
        ),
        (layer(few, True, 4), rotated([0, 2], [1, 3], few)),
    )


def test_cache_update(planned_device):
    net, cache, update = Net(), normal(2, 2, 6, 4), normal(2, 2, 2, 4)
    inputs = [net.input(each) for each in (cache, update, np.int32([1, 4]))]
    want = cache.copy()
    want[0, :, 1:3], want[1, :, 4:6] = update
    layer = net.add_kv_cache_update(*inputs, trt.KVCacheMode.LINEAR)
    engine = net.check(planned_device, (layer, want), portable=False)
    with pytest.raises(burnish.Error, match="KVCacheUpdate"):
        engine.run({**net.feed, "x2": np.int32([1, 5])})


def test_mixture_of_experts(planned_device):
    net, x, scores = Net(), normal(1, 3, 4), normal(1, 3, 2)
    chosen = np.int32([[[0, 2], [1, 0], [2, 1]]])
    weights = normal(3, 4, 6), normal(3, 4, 6)[::-1].copy(), normal(3, 6, 4)
    biases = normal(3, 6), -normal(3, 6), normal(3, 4)
    layer = net.add_moe(net.input(x), net.input(chosen), net.input(scores))
    layer.set_gated_weights(*map(net.constant, weights), trt.MoEActType.SILU)
    layer.set_gated_biases(*map(net.constant, biases))
    gate, up = (
        np.einsum("bsh,bskhi->bski", x, weights[i][chosen]) + biases[i][chosen] for i in (0, 1)
    )
    each = np.einsum("bski,bskih->bskh", up * gate / (1 + np.exp(-gate)), weights[2][chosen])
    want = ((each + biases[2][chosen]) * scores[..., None]).sum(2)
    net.check(planned_device, (layer, want), portable=False)
