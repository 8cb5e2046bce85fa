"""burnish inspect, and the exports that trt-engine-explorer reads."""

import json
import math
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest

import burnish
import lookup_model
from python_commands import run_command
from support import model_from_nodes, model_from_text, run_tool

ONCE = ["--warmUp=0", "--duration=0", "--iterations=2"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), {}
        self.feed(path.read_text())
        self.data = json.loads(self.texts["data"])

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(dict(attrs))
        self.current = dict(attrs).get("id")

    def handle_data(self, data):
        if self.tags:
            self.texts.setdefault(self.current, data)


def test_a_model_is_described_without_a_build(lookup_path):
    lines = run_tool("inspect", lookup_path).stdout.splitlines()
    assert lines[1:] == [
        "Opsets: ai.onnx 21",
        "Input x: f32 [n, 4]",
        "Input ids: i64 [n]",
        "Output y: f32 [n, 3]",
        "Output rows: f32 [n, 3]",
        "Nodes: 4; initializers: 2; functions: 0",
        "Operators, with those of subgraphs: Add 1, Gather 1, MatMul 1, Relu 1",
        "Every operator is supported",
    ]


def test_a_model_that_cannot_be_built_is_described():
    onnx.save(model_from_text("g (float[2] x) => (y) { [odd] y = Mystery(x) }"), "m.onnx")
    assert "Mystery (opset 21): node 'odd'" in run_tool("inspect", "m.onnx").stdout


def test_an_engine_is_described(lookup_path):
    options = {"fp16": True, "shapes": lookup_model.SHAPES, "layer_precisions": {"pick": "f32"}}
    burnish.build(lookup_path, device="cpu", **options).save("e")
    text = run_tool("inspect", "e").stdout
    assert "e: a burnish engine" in text
    assert "Built with: --builderOptimizationLevel=3 --fp16\nPrecision of pick: fp32\n" in text
    assert "Profile 0 of x: min 1x4, opt 2x4, max 8x4" in text
    assert f"Plan for burnish {burnish.__version__}" in text
    assert "LayerType: matmul" in run_tool("inspect", "e", "--dumpLayerInfo").stdout


@pytest.mark.parametrize("command", ["inspect", "verify", "reduce"])
def test_a_tensorrt_plan_is_recognised(command, tmp_path):
    (tmp_path / "m.engine").write_bytes(b"ftrt" + bytes(100))
    errors = (run_tool if command == "inspect" else run_command)(
        command, "m.engine", status=1
    ).stderr
    assert "it is a TensorRT plan" in errors
    assert "again from its ONNX model" in errors


def test_the_page_has_each_layer_and_needs_no_other_file(lookup_path, device, tmp_path):
    burnish.build(lookup_path, device=device).save("m.engine")
    run_tool("inspect", "m.engine", "--html", f"--device={device}", *ONCE)
    page = Page(tmp_path / "m.engine.html")
    assert not page.attributes & {"src", "href"}
    layers = page.data["graph"]["Layers"]
    assert [layer["Name"] for layer in layers] == [each["name"] for each in page.data["times"][1:]]
    if device != "reference":
        nodes = {(node["Name"], node["OpType"]) for each in layers for node in each["OnnxNodes"]}
        assert nodes == {(node.name, node.op_type) for node in lookup_model.model().graph.node}
    run_tool("inspect", lookup_path, "--html=p.html", f"--device={device}", "--skipInference")
    assert Page(tmp_path / "p.html").data["times"] is None


def test_the_page_never_replaces_the_model(lookup_path):
    done = run_tool("inspect", lookup_path, f"--html={lookup_path}", status=1)
    assert "would overwrite the model" in done.stderr


@pytest.mark.parametrize("name", ["</script><b>", "<!--<script> \"a\"\n'b' \\ \u2028 ENGINE_DATA"])
def test_any_name_stays_text(name, tmp_path):
    node = onnx.helper.make_node("Relu", [f"{name}x"], [name], name=name)
    onnx.save(model_from_nodes([node], {f"{name}x": ("float32", [2])}, [name]), "m.onnx")
    exports = ["--exportProfile=p.json", "--exportOutput=o.json", "--exportLayerInfo=l.json"]
    run_tool("inspect", "m.onnx", "--html=m.html", "--device=cpu", *exports, *ONCE)
    page = Page(tmp_path / "m.html")
    assert page.tags.count("script") == 2
    assert "b" not in page.tags
    profile, outputs, graph = (json.loads((tmp_path / f"{x}.json").read_text()) for x in "pol")
    assert page.data["graph"] == graph
    assert graph["Bindings"] == [f"{name}x", name]
    assert graph["Layers"][0]["OnnxNodes"][0]["Name"] == name
    assert profile[1]["name"] == outputs[0]["name"] == name


def test_exports_have_the_layout_that_the_engine_explorer_reads(planned_device, rng, tmp_path):
    graph = """g (float[2, 16, 12, 10] x) => (y) {
        [conv] c = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w)
        [relu] r = Relu(c)
        [pool] p = GlobalAveragePool(r)
        [flat] f = Flatten(p)
        [head] y = MatMul(f, v)
    }"""
    weights = {"w": rng.random((32, 16, 3, 3), np.float32), "v": rng.random((32, 8), np.float32)}
    onnx.save(model_from_text(graph, weights), "m.onnx")
    exports = ["--exportProfile=p.json", "--exportLayerInfo=l.json", "--exportTimes=t.json"]
    run_tool(
        "--onnx=m.onnx",
        f"--device={planned_device}",
        "--profilingVerbosity=detailed",
        *exports,
        *ONCE,
    )
    profile, graph, times = (json.loads((tmp_path / f"{x}.json").read_text()) for x in "plt")

    assert graph["Bindings"] == ["x", "y"]
    assert all(record["latencyMs"] > 0 for record in times)
    # It keeps the records of four or five keys, and joins them to the layers by position.
    timed = [record["name"] for record in profile if len(record) in (4, 5)]
    assert timed == [layer["Name"] for layer in graph["Layers"]]
    for layer in graph["Layers"]:
        assert layer["LayerType"] not in ("Constant", "NoOp")
        # Unless some layer has a ParameterType, its table has no column of types.
        assert all(
            isinstance(layer[key], str) for key in ("ParameterType", "TacticName", "Metadata")
        )
        for tensor in layer["Inputs"] + layer["Outputs"]:
            assert tensor.keys() == {"Name", "Location", "Dimensions", "Format/Datatype"}
            assert tensor["Format/Datatype"] == "Float"
        assert layer["OutputBytes"] == sum(4 * math.prod(t["Dimensions"]) for t in layer["Outputs"])

    (conv,) = (layer for layer in graph["Layers"] if layer["ParameterType"] == "Convolution")
    assert "[ONNX Layer: conv]\x1e[ONNX Layer: relu]" in conv["Metadata"]
    assert conv["Inputs"][0]["Dimensions"] == [2, 16, 12, 10]
    assert conv["Outputs"][0]["Dimensions"] == [2, 32, 6, 5]
    assert (conv["Kernel"], conv["Stride"], conv["Groups"], conv["OutMaps"]) == (
        [3, 3],
        [2, 2],
        1,
        32,
    )
    assert conv["Weights"] == {"Type": "Float", "Count": weights["w"].size}
    assert conv["LiveBytes"] >= conv["OutputBytes"]
