"""Run under TensorRT 8's rules: no layer sees the batch, and constants serve every item of it."""

import numpy as np

import burnish.tensorrt as trt
from hand_made import Net, changed, normal
from support import assert_outputs_match

net, x = Net(), normal(3, 2, 5, 5)
net.network = net.builder.create_network()
net.builder.max_batch_size = 4
assert net.has_implicit_batch_dimension
given = net.add_input("x", trt.float32, (2, 5, 5))
places = np.int32([[0, 4], [1, 1], [3, 2]])
indices = net.add_input("places", trt.int32, (2,))
kernel, dense, bias, plane = normal(4, 2), normal(6, 50), normal(6), normal(1, 5, 5)
constant = net.constant(plane)
plain = trt.MatrixOperation.NONE
powers = np.exp(x)
caffes = changed(net.add_pooling(given, trt.PoolingType.MAX, (2, 2)), stride=(2, 2), padding=(1, 1))
caffes.padding_mode = trt.PaddingMode.CAFFE_ROUND_UP
framed = np.pad(x, [(0, 0), (0, 0), (1, 0), (1, 0)], constant_values=-np.inf)


def recurrent(operation, gates, step):
    """Two layers, in both directions, with lengths and a first hidden state."""
    layer = changed(
        net.add_rnn_v2(given, 2, 3, 5, operation), direction=trt.RNNDirection.BIDIRECTION
    )
    layer.seq_lengths, layer.hidden_state = indices, net.constant(first := normal(2, 4, 3))
    rows, rng = x, np.random.default_rng(0)
    for level in range(2):
        made = np.zeros((3, 2, 5, 6), np.float32)
        for back in range(2):
            sides = []
            for on_input, width in (True, rows.shape[-1]), (False, 3):
                sides.append(rng.standard_normal((len(gates), 3, width + 1)).astype("f") / 2)
                for gate, each in zip(gates, sides[-1], strict=True):
                    where = 2 * level + back, trt.RNNGateType[gate], on_input
                    layer.set_weights_for_gate(*where, each[:, 1:].copy())
                    layer.set_bias_for_gate(*where, each[:, 0].copy())
            for item in np.ndindex(3, 2):
                hidden, cell = first[item[1], 2 * level + back], 0
                for t in range(places[item])[:: 1 - 2 * back]:
                    terms = (
                        w @ np.r_[1, v] for w, v in zip(sides, (rows[item][t], hidden), strict=True)
                    )
                    hidden, cell = step(*terms, hidden, cell)
                    made[item][t, 3 * back : 3 * back + 3] = hidden
        rows = made
    assert layer.get_output(1).shape == (2, 4, 3)
    return layer, rows


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(a, b, _, cell):
    cell = sigmoid(a[1] + b[1]) * cell + sigmoid(a[0] + b[0]) * np.tanh(a[2] + b[2])
    return sigmoid(a[3] + b[3]) * np.tanh(cell), cell


def gru(a, b, hidden, _):
    update, reset = sigmoid(a[:2] + b[:2])
    return (1 - update) * np.tanh(a[2] + reset * b[2]) + update * hidden, 0


cases = [
    recurrent(trt.RNNOperation.LSTM, ["INPUT", "FORGET", "CELL", "OUTPUT"], lstm),
    recurrent(trt.RNNOperation.GRU, ["UPDATE", "RESET", "HIDDEN"], gru),
    recurrent(trt.RNNOperation.RELU, ["INPUT"], lambda a, b, *_: (np.maximum(a + b, 0)[0], 0)),
    (
        changed(net.add_convolution(given, 4, (1, 1), kernel), stride=(2, 2)),
        np.einsum("nchw,kc->nkhw", x[..., ::2, ::2], kernel),
    ),
    (
        net.add_fully_connected(given, 6, dense, bias),
        (x.reshape(3, 50) @ dense.T + bias)[..., None, None],
    ),
    (caffes, framed.reshape(3, 2, 3, 2, 3, 2).max((3, 5))),
    (net.add_scale(given, trt.ScaleMode.CHANNEL, bias[:2]), x + bias[:2, None, None]),
    (net.add_softmax(given), powers / powers.sum(1, keepdims=True)),
    (net.add_reduce(given, trt.ReduceOperation.SUM, 1, False), x.sum(1)),
    (net.add_topk(given, trt.TopKOperation.MAX, 1, 4), x.max(3, keepdims=True)),
    (net.add_elementwise(given, constant, trt.ElementWiseOperation.SUB), x - plane),
    (net.add_matrix_multiply(given, plain, constant, plain), x @ plane),
    (net.add_concatenation([given, constant]), np.concatenate([x, np.stack([plane] * 3)], 1)),
    (net.add_identity(constant), np.stack([plane] * 3)),
    (net.add_slice(given, (1, 0, 1), (1, 5, 2), (1, 1, 2)), x[:, 1:, :, 1::2]),
    (net.add_padding(given, (0, 1), (0, 0)), np.pad(x, [(0, 0)] * 3 + [(1, 0)])),
    (
        changed(net.add_shuffle(given), first_transpose=(2, 0, 1), reshape_dims=(0, -1)),
        x.transpose(0, 3, 1, 2).reshape(3, 5, 10),
    ),
    (
        changed(net.add_resize(given), scales=[1, 2, 1], resize_mode=trt.ResizeMode.NEAREST),
        x.repeat(2, 2),
    ),
    (changed(net.add_resize(given), shape=(2, 5, 10)), x.repeat(2, 3)),
    (net.add_gather(given, indices, 1), np.stack([x[n][:, places[n]] for n in range(3)])),
    (net.add_gather(constant, indices, 2), np.stack([plane[..., each] for each in places])),
]
for layer, want in cases:
    assert layer.get_output(0).shape == want.shape[1:], layer.name
    net.mark(layer.get_output(0))
got = net.build("cpu").run({"x": x, "places": places})
assert_outputs_match(got, {f"y{i}": want for i, (_, want) in enumerate(cases)})
