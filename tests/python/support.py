"""Writing small models, comparing with onnxruntime, and running the tool."""

import ctypes
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

import burnish

REPOSITORY = Path(__file__).resolve().parents[2]
# The newest that onnxruntime reads.
IR_VERSION = 11


def _find_tool():
    """The tool that was built with the imported package: in its build tree, or else installed."""
    in_build_tree = Path(burnish.__file__).parents[2] / "bin/burnish"
    installed = Path(sysconfig.get_path("scripts")) / "burnish"
    return in_build_tree if in_build_tree.is_file() else installed


TOOL = Path(os.environ.get("BURNISH_TOOL") or _find_tool())


def multiplies_bytes(device):
    """For the CPU, by what the system says of it, and not the build."""
    return device != "cpu" or "avx512_vnni" in Path("/proc/cpuinfo").read_text()


def gpu_family(gpu):
    """Such as 90 for compute capability 9.0: the one that it acts as, or else its own."""
    if acting := os.environ.get("BURNISH_GPU_FAMILY"):
        return int(acting.removeprefix("sm_"))
    driver = ctypes.CDLL("libcuda.so.1")
    major, minor = ctypes.c_int(), ctypes.c_int()
    for number, attribute in [(major, 75), (minor, 76)]:
        assert driver.cuDeviceGetAttribute(ctypes.byref(number), attribute, gpu) == 0
    return 10 * major.value + minor.value


def has_bf16(device):
    """An older GPU computes in fp32 instead."""
    return not isinstance(device, int) or gpu_family(device) >= 80


def fuses_attention(device, precision="fp16"):
    """A GPU with no tensor cores for the type takes it as two products and a softmax."""
    return not isinstance(device, int) or gpu_family(device) >= (75 if precision == "fp16" else 80)


def chosen_seeds(usual_count):
    """The range that BURNISH_TEST_SEEDS=FIRST:LAST names, or else the first `usual_count` seeds."""
    return range(*map(int, os.environ.get("BURNISH_TEST_SEEDS", f"0:{usual_count}").split(":")))


def _initializers(weights):
    return [numpy_helper.from_array(np.asarray(v), name) for name, v in (weights or {}).items()]


def model_from_text(graph, weights=None, opset=21):
    """A model from ONNX's text syntax, such as "g (float[n,4] x) => (y) { y = Add(x, w) }".

    `weights` maps names to the arrays of initializers.
    """
    model = onnx.parser.parse_model(
        f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}]> {graph}'
    )
    model.graph.initializer.extend(_initializers(weights))
    return model


def model_from_nodes(nodes, inputs, outputs, weights=None, opset=21):
    """A model from `onnx.helper.make_node`s.

    `inputs` maps each name to an example array, or to (dtype, shape), where a size may be a name.
    `outputs` lists names; their types are left to inference.
    """

    def declare(name, spec):
        dtype, shape = spec if isinstance(spec, tuple) else (spec.dtype, spec.shape)
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, element, shape)

    graph = helper.make_graph(
        nodes,
        "g",
        [declare(name, spec) for name, spec in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        _initializers(weights),
    )
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)


def run_onnxruntime(model, inputs):
    """The outputs by name, with no graph optimisation."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    values = session.run(None, {name: np.asarray(value) for name, value in inputs.items()})
    return {out.name: value for out, value in zip(session.get_outputs(), values, strict=True)}


def assert_outputs_match(got, want, rtol=1e-4, atol=1e-5, rel_l2=None):
    """Names, types, shapes and integers must be equal.

    Floats are compared element by element, or by their norm if `rel_l2` is given.
    """
    assert list(got) == list(want), f"outputs {list(got)}, expected {list(want)}"
    for name, expected in want.items():
        actual = got[name]
        found, needed = (actual.dtype, actual.shape), (expected.dtype, expected.shape)
        assert found == needed, f"{name} is {found}, expected {needed}"
        if "float" not in expected.dtype.name:
            np.testing.assert_array_equal(actual, expected, err_msg=name)
            continue
        ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
        if rel_l2 is None:
            np.testing.assert_allclose(ours, theirs, rtol, atol, err_msg=name)
        else:
            error, norm = np.linalg.norm(ours - theirs), np.linalg.norm(theirs)
            assert error <= rel_l2 * norm, f"{name} is off by {error:.3g} in a norm of {norm:.3g}"


def check_against_onnxruntime(model, device, *feeds, rtol=1e-4, atol=1e-5, rel_l2=None, **options):
    """Builds `model`, with TF32 off by default, and compares each feed. Returns the engine."""
    assert feeds, "give at least one dict of inputs"
    engine = burnish.build(model, device=device, **{"tf32": False, **options})
    for inputs in feeds:
        assert_outputs_match(engine.run(inputs), run_onnxruntime(model, inputs), rtol, atol, rel_l2)
    return engine


def compile_library(path, source, *flags):
    command = ["cc", "-shared", "-fPIC", f"-I{REPOSITORY / 'include'}", "-xc", "-", "-o", path]
    subprocess.run([*command, *flags], input=source, text=True, check=True)
    return path


def compile_mock_driver(folder, source):
    """Each function that the tool calls, and `source` lacks, succeeds and does nothing."""
    names = set(re.findall(r"cu[A-Z]\w+(?=\0)", TOOL.read_text("latin-1")))
    others = [f"int {name}(void) {{ return 0; }}" for name in names if f"{name}(" not in source]
    compile_library(folder / "libcuda.so.1", source + "\n".join(others), "-w")


def run_tool(*arguments, status=0, **options):
    """Runs the tool, checks its exit status, and returns the CompletedProcess."""
    done = subprocess.run(
        [TOOL, *map(str, arguments)],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=120,
        check=False,
        **options,
    )
    assert done.returncode == status, f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done
