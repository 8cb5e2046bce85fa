"""Editing networks, parsed or made by hand, and saving them."""

import gc
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import burnish
import burnish.tensorrt as trt
from hand_made import Net, changed, normal, with_inputs
from node_cases import node_cases
from support import model_from_text, run_onnxruntime, run_tool

RELU = trt.ActivationType.RELU
BRANCHING = """g (float[n,4] x, bool flag) => (float[n,300] y) {
    h = MatMul(x, w)
    y = If(flag) <then_branch = a () => (float[n,300] t) { t = Relu(h) },
                  else_branch = b () => (float[n,300] e) { e = Neg(h) }>
}"""


def branching(opset=17):
    return model_from_text(BRANCHING, {"w": normal(4, 300)}, opset)


def test_a_change_reaches_the_shapes_that_follow(planned_device):
    net, x = Net(), normal(1, 2, 8, 8)
    given = net.input(x[..., :4, :])
    pooling = net.add_pooling_nd(given, trt.PoolingType.MAX, (1, 1))
    last = net.add_activation(pooling.get_output(0), RELU)
    result = last.get_output(0)
    assert result.shape == (1, 2, 4, 8)
    pooling.stride_nd = (2, 2)
    assert result.shape == (1, 2, 2, 4)
    given.shape, net.feed["x0"] = (-1, 2, 8, 8), x
    assert result.shape == (-1, 2, 4, 4)
    # The layer now reads one that was added after it.
    pooling.set_input(0, net.add_unary(given, trt.UnaryOperation.NEG).get_output(0))
    net.check(planned_device, (last, np.maximum(-x[..., ::2, ::2], 0)))


def test_a_size_that_a_layer_fixed_is_free_again_once_it_changes():
    net = Net()
    given = net.input(normal(2, 6), [0])
    shuffle = changed(net.add_shuffle(given), reshape_dims=(2, 6))
    assert shuffle.get_output(0).shape == (2, 6)
    shuffle.reshape_dims = (-1, 3)
    assert shuffle.get_output(0).shape == (-1, 3)
    assert net.add_activation(given, RELU).get_output(0).shape == (-1, 6)


def test_reading_each_new_shape_costs_the_same_at_any_depth():
    net, kernel = Net(), np.zeros((512, 512, 3, 3), np.float32)
    x, times = net.add_input("x", trt.float32, (-1, 512, 8, 8)), []
    for _ in range(2000):
        start = time.process_time()
        layer = net.add_convolution_nd(x, 512, (3, 3), kernel)
        assert layer.get_output(0).shape == (-1, 512, 6, 6)
        x = changed(layer, padding_nd=(1, 1)).get_output(0)
        assert x.shape == (-1, 512, 8, 8)
        times.append(time.process_time() - start)
    # Were each to start again, it would be about 19 times as much. Copies would take 36 GB.
    assert np.median(times[-200:]) < 5 * np.median(times[:200])


def test_weights_and_tensors_keep_what_they_need_alive(planned_device):
    net = Net()
    layer = net.add_constant((500,), np.arange(500, dtype=np.float32))
    scale = net.add_scale(net.input(np.ones((1, 500, 1, 1), "f")), trt.ScaleMode.CHANNEL)
    scale.shift = trt.Weights(np.arange(500, dtype=np.float32))
    gc.collect()
    others = [np.full(500, 9, np.float32) for _ in range(8)]
    np.testing.assert_array_equal(layer.weights, np.arange(500))
    net.check(
        planned_device, (layer, np.arange(500.0)), (scale, np.arange(1.0, 501)[None, :, None, None])
    )
    tensor = layer.get_output(0)
    del net, layer, scale, others
    gc.collect()
    assert tensor.shape == (500,)


def test_layers_are_listed_with_their_settings():
    net = Net()
    made = changed(net.add_activation(net.input(normal(2)), RELU), alpha=0.5, metadata="note")
    (layer,) = net.network
    assert (made.type, layer.type) == (RELU, trt.LayerType.ACTIVATION)
    assert (layer.name, layer.metadata) == ("(Unnamed Layer* 0) [Activation]", "note")
    assert layer.get_output(0).name == layer.name + "_output"
    layer.__class__ = trt.IActivationLayer
    assert (layer.type, layer.alpha) == (RELU, 0.5)
    with pytest.raises(AttributeError):
        layer.gamma = 1


def test_inputs_that_decide_sizes_are_shape_tensors():
    net = Net()
    x, sizes, indices = map(net.input, (normal(4), np.int32([1, 1]), np.int32([0])))
    with_inputs(net.add_shuffle(x), {1: net.combine("SUM", sizes, sizes)})
    net.add_gather(x, indices, 0)
    assert [each.is_shape_tensor for each in (x, sizes, indices)] == [False, True, False]


FAULTS = {
    "needs 54 KERNEL weights, but has 5": lambda net, x: net.add_convolution_nd(
        x, 2, (3, 3), normal(5)
    ),
    "2 groups do not divide": lambda net, x: changed(
        net.add_convolution_nd(x, 2, (1, 1), normal(6)), num_groups=2
    ),
    "its stride must be from 1": lambda net, x: changed(
        net.add_pooling_nd(x, trt.PoolingType.MAX, (2, 2)), stride_nd=(0, 1)
    ),
    "the ranks 4 and 1": lambda net, x: net.add_elementwise(
        x, net.constant([1.0], "f"), trt.ElementWiseOperation.SUM
    ),
    "are f32 and i32": lambda net, x: net.add_concatenation(
        [x, net.add_cast(x, trt.int32).get_output(0)]
    ),
    "needs floats": lambda net, x: net.add_activation(
        net.constant([1], np.int32), trt.ActivationType.CLIP
    ),
    "has no inputs": lambda net, x: net.add_concatenation([]),
    "needs one axis": lambda net, x: changed(net.add_softmax(x), axes=3),
    "has the axis 4": lambda net, x: net.add_reduce(x, trt.ReduceOperation.SUM, 16, True),
    "is no order of 4 axes": lambda net, x: changed(net.add_shuffle(x), first_transpose=(1, 0)),
    "[Shuffle]": lambda net, x: changed(net.add_shuffle(x), reshape_dims=(7, 7)),
    "a size or a scale for each axis": lambda net, x: net.add_resize(x),
    "its own outputs": lambda net, x: with_inputs(a := net.add_identity(x), {0: a.get_output(0)}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_layer_is_named(message):
    net = Net()
    net.check_refused(FAULTS[message](net, net.input(normal(1, 3, 4, 4))), message)
    assert "Unnamed Layer" in net.log.errors


def test_bad_calls_raise_and_change_nothing():
    net, other = Net(), Net()
    x = net.input(normal(2))
    layer = net.add_identity(x)
    for call, message in [
        (lambda: other.add_identity(x), "another network"),
        (lambda: net.add_concatenation([x, None]), "null|incompatible"),
        (lambda: net.add_input("x0", trt.float32, (1,)), "already named"),
        (lambda: net.add_input("z", trt.float32, (-2,)), "negative size"),
        (lambda: net.mark_output(x), "cannot be an output"),
        (lambda: layer.set_input(1, x), "takes no input 1"),
        (lambda: setattr(layer.get_output(0), "shape", (3,)), "not an input"),
        (lambda: net.add_constant((2,), np.zeros(2)), "float64"),
        (lambda: net.add_constant((2,), normal(4)[::2]), "contiguous"),
    ]:
        with pytest.raises((burnish.Error, ValueError, TypeError), match=message):
            call()
    assert (net.num_inputs, net.num_layers, net.num_outputs, other.num_layers) == (1, 1, 0, 0)
    net.mark(layer)
    layer.get_output(0).name = "x0"
    assert net.builder.build_serialized_network(net.network, net.config) is None
    assert "cannot be named 'x0'" in net.log.errors


def test_an_output_type_rounds_only_the_layers_result(planned_device):
    net, x = Net(), np.float32([[1000, -1000, 300]])
    one = net.constant([[1]], np.float32)
    layer = net.add_normalization(net.input(x), one, one, 0b10)
    layer.set_output_type(0, trt.float16)
    net.config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    want = ((x - x.mean()) / x.std() + 1).astype(np.float16).astype(np.float32)
    net.check(planned_device, (layer, want), portable=False, rtol=0, atol=0)


def test_weights_are_initializers_with_their_names():
    net, shared = Net(), normal(2, 2)
    x = net.input(normal(1, 2, 3, 3))
    convolution = changed(net.add_convolution_nd(x, 2, (1, 1), shared, normal(2)), name="conv")
    assert net.set_weights_name(shared, "tied")
    assert not net.set_weights_name(normal(3), "unused")
    assert net.mark_weights_refittable("tied") and net.are_weights_marked_refittable("tied")
    net.mark(convolution, net.add_constant((4,), shared))
    graph = net.saved().graph
    names = [each.name for each in graph.initializer if not each.name.startswith("burnish/")]
    assert (names, graph.node[0].name) == (["tied", "conv BIAS"], "conv")


def test_a_constant_that_is_built_into_a_layer_cannot_be_refitted():
    net = Net()
    x, one = net.input(normal(4)), changed(net.add_constant((1,), np.int32([1])), name="start")
    start = net.combine("SUM", one.get_output(0), one.get_output(0))
    places = changed(net.add_constant((1,), np.int32([1])), name="places")
    net.mark(
        with_inputs(net.add_slice(x, (), (1,), (1,)), {1: start}),
        net.add_gather(x, places.get_output(0), 0),
    )
    net.config.set_flag(trt.BuilderFlag.REFIT)
    engine = net.builder.build_engine_with_config(net.network, net.config)
    assert trt.Refitter(engine, net.log).get_all_weights() == ["places CONSTANT"]


@pytest.mark.parametrize("opset", [9, 11, 13, 17, 23])
def test_layers_are_added_to_a_parsed_network(planned_device, opset):
    x = normal(2, 4)
    net = Net(branching(opset), x=x, flag=np.array(True))
    y = net.get_output(0)
    net.unmark_output(y)
    hidden = np.maximum(x @ normal(4, 300), 0)
    cube = changed(net.add_shuffle(y), reshape_dims=(0, 3, 100)).get_output(0)
    powers = np.exp(hidden.reshape(2, 3, 100))
    net.check(
        planned_device,
        (changed(net.add_softmax(cube), axes=0b10), powers / powers.sum(1, keepdims=True)),
        (net.add_reduce(y, trt.ReduceOperation.MAX, 0b10, False), hidden.max(1)),
        (
            net.add_topk(y, trt.TopKOperation.MAX, 1, 0b10).get_output(0),
            hidden.max(1, keepdims=True),
        ),
        portable=opset >= 13,
    )


def test_parsed_tensors_are_renamed_and_rewired(planned_device):
    pixels = np.uint8([[0, 50, 100, 250]])
    net = Net(branching(), image=pixels, t=np.array(False))
    x, flag, y = net.get_input(0), net.get_input(1), net.get_output(0)
    product = net.get_layer(0)
    x.name, x.dtype = "image", trt.uint8
    product.set_input(0, net.add_cast(x, trt.float32).get_output(0))
    # These are names that the branches use, and one that they read.
    flag.name, y.name, product.get_output(0).name = "t", "h", "e"
    net.mark_output(product.get_output(0))
    hidden = pixels.astype(np.float32) @ normal(4, 300)
    for got in net.build(planned_device).run(net.feed), run_onnxruntime(net.saved(), net.feed):
        assert list(got) == ["h", "e"]
        np.testing.assert_allclose([got["h"], got["e"]], [-hidden, hidden], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "loop11",
        "scan9_sum",
        "range_float_type_positive_delta_expanded",
        "constant",
        "affine_grid_2d_expanded",
        "reduce_sum_keepdims_example",
    ],
)
def test_a_parsed_model_survives_having_everything_renamed(name):
    case = node_cases()[name]
    net = Net(case.model)
    tensors = [net.get_input(i) for i in range(net.num_inputs)]
    feed = {f"t{i}": value for i, value in enumerate(case.inputs)}
    tensors += [layer.get_output(i) for layer in net.network for i in range(layer.num_outputs)]
    for i, tensor in enumerate(tensors):
        tensor.name = f"t{i}"
    for got, want in zip(net.build("cpu").run(feed).values(), case.outputs, strict=True):
        np.testing.assert_allclose(got, want, case.rtol, 1e-5)


def test_a_parsed_input_is_replaced(planned_device):
    net, x = Net(model_from_text("g (float[2,3] x) => (float[2,3] y) { y = Neg(x) }")), normal(3, 2)
    old, new = net.get_input(0), net.add_input("new", trt.float32, (3, 2))
    net.get_layer(0).set_input(
        0, changed(net.add_shuffle(new), first_transpose=(1, 0)).get_output(0)
    )
    net.remove_tensor(old)
    new.name = "x"
    np.testing.assert_array_equal(net.build(planned_device).run({"x": x})["y"], -x.T)


def test_a_parsed_input_may_take_another_shape(planned_device):
    net = Net(model_from_text("g (float[1,4] x) => (float[1,4] y) { y = Neg(x) }"))
    net.get_input(0).shape = (-1, 5)
    assert net.get_output(0).shape == (-1, 5)
    np.testing.assert_array_equal(
        net.build(planned_device).run({"x": normal(3, 5)})["y"], -normal(3, 5)
    )


def test_a_parsed_layer_tells_its_operation_but_keeps_its_settings():
    net = Net(model_from_text("g (float[2] x) => (float[2] y) { p = Pow(x, x) y = Elu(p) }"))
    power, activation = net.network
    power.__class__, activation.__class__ = trt.IElementWiseLayer, trt.IActivationLayer
    assert (power.op, activation.type) == (trt.ElementWiseOperation.POW, trt.ActivationType.ELU)
    with pytest.raises(burnish.Error, match="Alpha cannot be read"):
        activation.alpha  # noqa: B018
    with pytest.raises(burnish.Error, match="Operation cannot be set"):
        power.op = trt.ElementWiseOperation.SUM
    assert net.parser.get_layer_output_tensor("p", 0).name == "p"


def test_external_data_outlives_its_file_and_is_not_overwritten(planned_device, tmp_path):
    path, net = tmp_path / "m.onnx", Net(x=normal(2, 4), flag=np.array(False))
    onnx.save(branching(), path, save_as_external_data=True, location="w.data")
    assert trt.OnnxParser(net.network, net.log).parse_from_file(path)
    with pytest.raises(burnish.Error, match="the model"):
        net.save_as_onnx(path)
    (tmp_path / "w.data").unlink()
    y = net.get_output(0)
    net.unmark_output(y)
    net.check(
        planned_device, (net.add_unary(y, trt.UnaryOperation.NEG), normal(2, 4) @ normal(4, 300))
    )


def test_an_initializer_is_replaced_between_loading_and_parsing(planned_device):
    net, ones = Net(), np.ones((4, 300), np.float32)
    parser = trt.OnnxParser(net.network, net.log)
    assert not parser.load_initializer("w", ones.ctypes.data, ones.nbytes)
    assert parser.load_model_proto(branching().SerializeToString())
    assert not parser.load_initializer("v", ones.ctypes.data, ones.nbytes)
    assert not parser.load_initializer("w", ones.ctypes.data, 8)
    assert parser.load_initializer("w", ones.ctypes.data, ones.nbytes)
    assert parser.parse_model_proto()
    got = net.build(planned_device).run({"x": ones[:1, :4], "flag": np.array(True)})
    np.testing.assert_array_equal(got["y"], np.full((1, 300), 4))


@pytest.mark.parametrize(
    ("middle", "code"),
    [
        ("Abs(a)", None),
        ("Frobnicate(a)", "UNSUPPORTED_NODE"),
        ("Abs <odd = 1> (a)", "INVALID_NODE"),
    ],
)
def test_the_parser_divides_a_model_at_what_it_lacks(middle, code):
    text = f"g (float[2] x) => (float[2] y) {{ a = Neg(x) b = {middle} c = Exp(b) y = Sin(c) }}"
    net = Net()
    parser = trt.OnnxParser(net.network, net.log)
    assert parser.supports_model_v2(model_from_text(text).SerializeToString()) == (code is None)
    parts = [parser.get_subgraph_nodes(i) for i in range(parser.num_subgraphs)]
    assert parts == ([[0], [2, 3]] if code else [[0, 1, 2, 3]])
    assert parser.is_subgraph_supported(0) == (code is None)
    errors = [parser.get_error(i) for i in range(parser.num_errors)]
    assert [(each.code().name, each.node(), each.node_name()) for each in errors] == (
        [(code, 1, "b")] if code else []
    )
    assert parser.supports_operator("Conv") and not parser.supports_operator("Frobnicate")


def test_a_build_saves_its_network_for_verify(tmp_path, monkeypatch):
    monkeypatch.setenv("BURNISH_SAVE_NETWORK", str(tmp_path / "network.onnx"))
    net = Net()
    net.mark(net.add_convolution_nd(net.input(normal(1, 8, 5, 5)), 8, (3, 3), normal(8, 8, 3, 3)))
    net.build("cpu")
    onnx.checker.check_model(tmp_path / "network.onnx", full_check=True)
    run_tool("verify", f"--onnx={tmp_path / 'network.onnx'}", "--device=cpu")


def test_version_8_has_an_implicit_batch():
    script = Path(__file__).with_name("implicit_batch_network.py")
    subprocess.run(
        [sys.executable, script], env={**os.environ, "BURNISH_TENSORRT_API": "8"}, check=True
    )
