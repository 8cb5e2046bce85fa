"""Plugins that are written in Python, and the creators of the built-in ones."""

import copy
import json
import re

import numpy as np
import pytest
from onnx import helper, numpy_helper

import burnish
import burnish.tensorrt as trt
from plugin_support import plugin_engine
from support import assert_outputs_match, model_from_nodes, model_from_text, run_tool
from tensorrt_plugin_support import (
    DEVICE,
    LOGGER,
    built,
    cuda_runtime,
    deserialized,
    fetch,
    fields,
    fresh_and_loaded,
    mark_outputs,
    new_network,
    run_context,
    store,
)

REGISTRY = trt.get_plugin_registry()
Operation = trt.DimensionOperation


@pytest.fixture
def register():
    creators = []

    def add(creator):
        assert REGISTRY.register_creator(creator, "")
        creators.append(creator)
        return creator

    yield add
    assert all(map(REGISTRY.deregister_creator, creators))


class Roll(trt.IPluginV2DynamicExt):
    def __init__(self, shift):
        trt.IPluginV2DynamicExt.__init__(self)
        self.plugin_type, self.plugin_version, self.num_outputs = "Roll", "1", 1
        self.shift = shift

    def get_output_datatype(self, index, input_types):
        return input_types[0]

    def get_output_dimensions(self, index, inputs, builder):
        return trt.DimsExprs(inputs[0])

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].type == trt.int32 and in_out[pos].format == trt.TensorFormat.LINEAR

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        x = fetch(inputs[0], input_desc[0].dims, np.int32, stream)
        store(outputs[0], np.roll(x, self.shift), stream)

    def serialize(self):
        return json.dumps(self.shift)

    def clone(self):
        return copy.copy(self)


class RollCreator(trt.IPluginCreator):
    name, plugin_version = "Roll", "1"
    field_names = trt.PluginFieldCollection(
        [trt.PluginField("shift", np.array([]), trt.PluginFieldType.INT32)]
    )

    def create_plugin(self, name, given):
        return Roll(int(given[0].data[0]))

    def deserialize_plugin(self, name, data):
        return Roll(json.loads(data))


class Copy(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuildV2, trt.IPluginV3OneRuntime):
    """Subclasses override a part of it."""

    plugin_name, plugin_version, num_outputs = "Custom", "1", 1

    def __init__(self, given=()):
        self.fields = given

    def get_capability_interface(self, kind):
        return self

    def get_output_data_types(self, input_types):
        return input_types[:1]

    def get_output_shapes(self, inputs, shape_inputs, builder):
        return inputs[:1]

    def supports_format_combination(self, pos, in_out, num_inputs):
        return True

    def get_fields_to_serialize(self):
        return self.fields

    def clone(self):
        return copy.copy(self)

    def attach_to_context(self, context):
        return self.clone()

    def compute(self, x, shape):
        return [x]

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        x = fetch(inputs[0], input_desc[0].dims, trt.nptype(input_desc[0].type), stream)
        for address, y in zip(outputs, self.compute(x, tuple(output_desc[0].dims)), strict=True):
            store(address, y, stream)


class Creator(trt.IPluginCreatorV3One):
    name, plugin_version = "Custom", "1"

    def __init__(self, plugin, declared=()):
        self.plugin, self.field_names = plugin, declared

    def create_plugin(self, name, given, phase):
        return self.plugin(given)


def custom_model(inputs, op="Custom", **attributes):
    node = helper.make_node(op, list(inputs), ["y"], "plugin", **attributes)
    return model_from_nodes([node], inputs, ["y"])


def test_a_v2_plugin_serves_a_parsed_model(register):
    creator = register(RollCreator())
    assert REGISTRY.get_plugin_creator("Roll", "1") is creator
    assert not REGISTRY.register_creator(RollCreator())
    builder, network, config = new_network()
    model = custom_model({"x": (np.int64, [4])}, "Roll", shift=1)
    assert trt.OnnxParser(network, LOGGER).parse(model.SerializeToString())
    engine = built(builder, network, config)
    y = engine.run({"x": np.int64([1, 2, 3, -4])})["y"]
    np.testing.assert_array_equal(y, np.int64([-4, 1, 2, 3]), strict=True)
    with pytest.raises(burnish.Error, match="node 'plugin'"):
        engine.run({"x": np.int64([1, 2, 3, 2**32])})


def test_a_network_builds_before_its_plugin_has_a_creator(register, tmp_path):
    builder, network, config = new_network()
    layer = network.add_plugin_v2([network.add_input("x", trt.int32, (3,))], Roll(2))
    assert layer.plugin.shift == 2
    mark_outputs(network, layer)
    plan = bytes(builder.build_serialized_network(network, config))
    with pytest.raises(burnish.Error, match="no creator is registered for the plugin Roll"):
        burnish.load(plan, device=DEVICE)
    register(RollCreator())
    network.save_as_onnx(tmp_path / "m.onnx")
    del layer, network
    for engine in (
        burnish.load(plan, device=DEVICE),
        burnish.build(tmp_path / "m.onnx", device=DEVICE),
    ):
        assert list(engine.run({"x": np.int32([1, 2, 3])})["y0"]) == [2, 3, 1]


class Pairs(Copy):
    """[2, 2n], from the n positive elements."""

    num_outputs = 2
    excess = 0

    def get_output_data_types(self, input_types):
        return [trt.float32, trt.int64]

    def get_output_shapes(self, inputs, shape_inputs, builder):
        two = builder.constant(2)
        count = builder.declare_size_tensor(1, two, inputs[0][0])
        assert count.is_size_tensor()
        assert not count.is_constant()
        return [
            trt.DimsExprs([two, builder.operation(Operation.PROD, count, two)]),
            trt.DimsExprs(0),
        ]

    def compute(self, x, shape):
        kept = x[x > 0].repeat(2)
        return [np.stack([kept, -kept]), np.int64(len(kept) // 2 + self.excess)]


def test_a_written_size_reaches_later_layers(register, monkeypatch):
    register(Creator(Pairs))
    builder, network, config = new_network()
    layer = network.add_plugin_v3([network.add_input("x", trt.float32, (-1,))], [], Pairs())
    assert layer.get_output(0).shape == (2, -1)
    mark_outputs(network, network.add_unary(layer.get_output(0), trt.UnaryOperation.NEG))
    engine = built(builder, network, config, x=((1,), (3,), (5,)))
    assert engine.run({"x": np.float32([1, -2, 3])})["y0"].tolist() == [
        [-1, -1, -3, -3],
        [1, 1, 3, 3],
    ]
    assert engine.run({"x": np.float32([0])})["y0"].shape == (2, 0)
    monkeypatch.setattr(Pairs, "excess", 1)
    with pytest.raises(burnish.Error, match="gave the size 3, after promising at most 2"):
        engine.run({"x": np.float32([1, 2])})


class Resize(Copy):
    def get_output_shapes(self, inputs, shape_inputs, builder):
        return shape_inputs

    def compute(self, x, shape):
        return [np.resize(x, shape)]


def test_a_shape_input_gives_sizes(register):
    register(Creator(Resize))
    builder, network, config = new_network()
    x, like = (
        network.add_input(*each) for each in [("x", trt.int32, (3,)), ("z", trt.int32, (-1, 2))]
    )
    mark_outputs(
        network, network.add_plugin_v3([x], [network.add_shape(like).get_output(0)], Resize())
    )
    engine = built(builder, network, config, z=((1, 2), (2, 2), (4, 2)))
    for rows in 1, 4:
        feed = {"x": np.int32([1, 2, 3]), "z": np.zeros((rows, 2), np.int32)}
        np.testing.assert_array_equal(engine.run(feed)["y0"], np.resize(feed["x"], (rows, 2)))


@pytest.mark.parametrize(
    ("operation", "size"),
    {"SUM": 10, "PROD": 21, "MAX": 7, "MIN": 3, "SUB": 4, "EQUAL": 0, "LESS": 0, "FLOOR_DIV": 2,
     "CEIL_DIV": 3}.items(),
)  # fmt: skip
def test_each_operation_on_sizes(register, operation, size):
    class Sized(Resize):
        def get_output_shapes(self, inputs, shape_inputs, builder):
            return [[builder.operation(Operation[operation], inputs[0][0], builder.constant(3))]]

    register(Creator(Sized))
    model = custom_model({"x": (np.int32, ["n"])})
    for engine in fresh_and_loaded(model, shapes={"x": ((3,), (5,), (9,))}):
        assert engine.run({"x": np.ones(7, np.int32)})["y"].shape == (size,)


def packed(x, name):
    """As TensorRT documents the format."""
    axis = x.ndim - (4 if "D" in name else 3)
    block = int(re.sub(r"\D", "", name) or 1)
    padding = [(0, -x.shape[axis] % block if i == axis else 0) for i in range(x.ndim)]
    x = np.pad(x, padding)
    if "HWC" in name:
        return np.moveaxis(x, axis, -1)
    return np.moveaxis(x.reshape(*x.shape[:axis], -1, block, *x.shape[axis + 1 :]), axis + 1, -1)


@pytest.mark.parametrize("name", ["HWC", "HWC8", "CHW4", "CHW32", "DHWC8", "CDHW32"])
def test_a_plugin_gets_the_only_format_that_it_takes(register, name):
    x = np.arange(300, dtype=np.float32).reshape(2, 5, 5, 2, 3)

    class Packed(Copy):
        def supports_format_combination(self, pos, in_out, num_inputs):
            return (in_out[pos].desc.format.name, in_out[pos].desc.type) == (name, trt.float16)

        def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
            assert (input_desc[0].dims, output_desc[0].format.name) == (x.shape, name)
            given = fetch(inputs[0], packed(x, name).shape, np.float16, stream)
            np.testing.assert_array_equal(given, packed(x, name))
            store(outputs[0], given * 2, stream)

    register(Creator(Packed))
    for engine in fresh_and_loaded(custom_model({"x": x})):
        np.testing.assert_array_equal(engine.run({"x": x})["y"], x * 2, strict=True)


class Counting(Copy):
    """Adds how often it has run, in place, times its tactic."""

    runs = 0

    def get_aliased_input(self, output_index):
        return 0

    def get_valid_tactics(self):
        return [10, 20]

    def set_tactic(self, tactic):
        self.tactic = tactic

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        self.runs += 1
        x = fetch(inputs[0], input_desc[0].dims, np.int32, stream)
        store(inputs[0], x + self.runs * self.tactic, stream)


def test_each_context_and_node_has_its_own_state(register):
    register(Creator(Counting))
    nodes = [
        helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(np.int32([0]))),
        helper.make_node("Custom", ["c"], ["a"]),
        helper.make_node("Custom", ["x"], ["b"]),
        helper.make_node("Concat", ["a", "b", "x"], ["y"], axis=0),
    ]
    engine = deserialized(model_from_nodes(nodes, {"x": (np.int32, [1])}, ["y"]))
    first, second = engine.create_execution_context(), engine.create_execution_context()
    results = [run_context(c, np.int32([1]), [3]).tolist() for c in (first, first, second, first)]
    assert results == [[10, 11, 1], [20, 21, 1], [10, 11, 1], [30, 31, 1]]


def test_a_plugin_may_work_on_the_default_stream(register):
    class Careless(Copy):
        def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
            super().enqueue(input_desc, output_desc, inputs, outputs, workspace, None)

    cuda_runtime()
    register(Creator(Careless))
    steps = " ".join(f"x{i + 1} = MatMul(x{i}, w)" for i in range(40))
    graph = f"g (float[256, 256] x0, float[256, 256] w) => (y) {{ {steps} y = Custom(x40) }}"
    engine = burnish.build(model_from_text(graph), device=DEVICE, optimization_level=0)
    for value in range(4):
        x = np.full((256, 256), value, np.float32)
        np.testing.assert_array_equal(engine.run({"x0": x, "w": np.eye(256, dtype="f")})["y"], x)


def test_attributes_become_fields_of_the_declared_types(register):
    kinds = {"a": "INT64", "b": "FLOAT64", "c": "CHAR", "d": "FLOAT32", "e": "UNKNOWN", "f": "INT8"}
    seen = []

    def make(given):
        seen.append({field.name: (field.type.name, field.data.tolist()) for field in given})
        return Copy(given)

    register(
        Creator(make, [trt.PluginField(k, None, trt.PluginFieldType[v]) for k, v in kinds.items()])
    )
    tensor = numpy_helper.from_array(np.float32([[1], [2]]))
    model = custom_model({"x": (np.int32, [1])}, a=2**40, b=0.5, c="hi", d=tensor, e=[3, 4])
    fresh_and_loaded(model)
    want = {"a": ("INT64", [2**40]), "b": ("FLOAT64", [0.5]), "c": ("CHAR", list(b"hi"))}
    assert seen[0] == seen[-1] == {**want, "d": ("FLOAT32", [1, 2]), "e": ("INT32", [3, 4])}


def test_a_field_converts_its_numbers_or_raises():
    assert trt.PluginField("a", np.array([7]), trt.PluginFieldType.INT32).data.dtype == np.int32
    with pytest.raises(TypeError, match="is INT32, but its data is float64"):
        trt.PluginField("a", np.array([0.5]), trt.PluginFieldType.INT32)
    with pytest.raises(OverflowError):
        trt.PluginField("a", np.array([300]), trt.PluginFieldType.INT8)


@pytest.mark.parametrize(
    "method",
    ["supports_format_combination", "configure_plugin", "get_workspace_size", "get_aliased_input",
     "get_fields_to_serialize", "get_output_shapes"],
)  # fmt: skip
def test_an_exception_reaches_whoever_builds(register, method):
    def fail(*arguments):
        raise KeyError(method)

    register(Creator(Copy))
    builder, network, config = new_network()
    x = network.add_input("x", trt.float32, (2,))
    with pytest.raises(KeyError, match=method):
        mark_outputs(
            network, network.add_plugin_v3([x], [], type("Bad", (Copy,), {method: fail})())
        )
        builder.build_serialized_network(network, config)


def test_an_exception_reaches_whoever_runs(register):
    class Failing(Copy):
        def compute(self, x, shape):
            return [x + 1 // int(x[0])]

    register(Creator(Failing))
    context = deserialized(custom_model({"x": (np.int32, [1])})).create_execution_context()
    with pytest.raises(ZeroDivisionError):
        run_context(context, np.int32([0]), [1])
    assert run_context(context, np.int32([1]), [1]) == [2]


def test_an_expression_cannot_outlast_its_call(register):
    kept = []

    class Keeping(Copy):
        def get_output_shapes(self, inputs, shape_inputs, builder):
            kept.append(inputs[0][0])
            return inputs

    register(Creator(Keeping))
    fresh_and_loaded(custom_model({"x": (np.int32, [1])}))
    with pytest.raises(burnish.Error, match="after the call that it belongs to"):
        kept[0].is_constant()


def test_a_resource_is_shared_until_its_last_release():
    released = []

    class Table(trt.IPluginResource):
        def clone(self):
            return Table()

        def release(self):
            released.append(self)

    first, second = (REGISTRY.acquire_plugin_resource("table", Table()) for _ in range(2))
    assert first is second
    for want in [], [first]:
        assert (REGISTRY.release_plugin_resource("table"), released) == (0, want)


def test_every_built_in_plugin_has_a_creator():
    listed = run_tool("ops").stdout.split("TensorRT's plugins")[1]
    names = {creator.name for creator in REGISTRY.all_creators}
    rows = re.findall(r"^\W*(\w+)\W+(\d[\d, ]*)", listed, re.MULTILINE)
    assert len(rows) > 40
    for name, versions in rows:
        if name.startswith("TRT_") or name == "DequantizeLinear":
            assert name not in names
        else:
            assert all(REGISTRY.get_creator(name, v) for v in re.findall(r"\d", versions)), name


def test_the_built_in_nms_is_added_to_a_parsed_network(rng):
    feed = {
        "boxes": rng.random((1, 20, 4), np.float32),
        "scores": rng.random((1, 20, 3), np.float32),
    }
    nodes = [helper.make_node("Abs", [name], [f"{name}_out"]) for name in feed]
    model = model_from_nodes(nodes, feed, [f"{name}_out" for name in feed])
    builder, network, config = new_network()
    assert trt.OnnxParser(network, LOGGER).parse(model.SerializeToString())
    assert trt.init_libnvinfer_plugins(LOGGER, "")
    settings = {"max_output_boxes": np.int32(6), "iou_threshold": np.float32(0.25)}
    plugin = REGISTRY.get_plugin_creator("EfficientNMS_TRT", "1").create_plugin(
        "nms", fields(**settings)
    )
    outputs = [network.get_output(i) for i in range(2)]
    for output in outputs:
        network.unmark_output(output)
    mark_outputs(network, network.add_plugin_v2(outputs, plugin))
    attributes = {name: x.item() for name, x in settings.items()}
    want = plugin_engine("EfficientNMS_TRT", DEVICE, feed, 4, **attributes).run(feed)
    assert want["y0"].item() == 6
    assert_outputs_match(built(builder, network, config).run(feed), want)


def test_a_built_in_v3_plugin_takes_lists(rng):
    x = rng.standard_normal((1, 2, 3, 3), np.float32)
    given = fields(epsilon=np.float32(0), scales=np.float32([2, 3]), bias=np.float32([1, 0]))
    creator = REGISTRY.get_creator("InstanceNormalization_TRT", "3")
    builder, network, config = new_network()
    plugin = creator.create_plugin("norm", given, trt.TensorRTPhase.BUILD)
    mark_outputs(
        network, network.add_plugin_v3([network.add_input("x", trt.float32, x.shape)], [], plugin)
    )
    y = built(builder, network, config).run({"x": x})["y0"]
    np.testing.assert_allclose([y.mean((0, 2, 3)), y.std((0, 2, 3))], [[1, 0], [2, 3]], atol=1e-4)
