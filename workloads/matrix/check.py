"""Compares burnish with onnxruntime on one form of one export."""

import copy
import logging
import math
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import burnish
from workloads.accept import read_tensors
from workloads.matrix.names import ARCHITECTURES
from workloads.matrix.tools import TOOLS, Export, Feed, session_options

Device = Literal["cpu", "reference"] | int | None

TOLERANCE = 1e-4
# How much further from the float model than onnxruntime a rounding form may be.
ALLOWANCE = 1.5
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class Outcome(Enum):
    MATCHED = "matched"
    FAILED = "failed"
    UNWRITTEN = "refused or spoilt by the exporter or the tool"
    UNCHANGED = "left unchanged by the tool"
    UNRUNNABLE = "not runnable by onnxruntime"


class Verdict(NamedTuple):
    outcome: Outcome
    detail: str = ""


def _expected(model: Path | bytes, feeds: Sequence[Feed]) -> list[Feed]:
    options = session_options(onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, feed), strict=True)) for feed in feeds]


def _with_rounded_operands(model: onnx.ModelProto) -> bytes:
    """Has onnxruntime's products read an fp16 file's tensors as fp16, as tensor cores must.

    On a CPU it hands them from node to node in float, unless a Cast says otherwise.
    """
    typed = onnx.shape_inference.infer_shapes(model).graph.value_info
    halves = {t.name for t in typed if t.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    rounded = copy.deepcopy(model)
    del rounded.graph.node[:]
    for node in copy.deepcopy(model).graph.node:
        for position, name in enumerate(node.input[:2] if node.op_type in PRODUCTS else ()):
            if name not in halves:
                continue
            cast, held = (f"{node.output[0]}/{role}{position}" for role in ("cast", "held"))
            rounded.graph.node.append(
                onnx.helper.make_node("Cast", [name], [cast], to=onnx.TensorProto.FLOAT16)
            )
            rounded.graph.node.append(onnx.helper.make_node("Identity", [cast], [held]))
            node.input[position] = held
        rounded.graph.node.append(node)
    return bytes(rounded.SerializeToString())


def _distance(got: Sequence[Feed], want: Sequence[Feed], name: str) -> float:
    """The relative error of one output, over all the feeds."""
    if [(r[name].shape, r[name].dtype) for r in got] != [
        (r[name].shape, r[name].dtype) for r in want
    ]:
        return math.inf
    ours, theirs = (
        np.concatenate([r[name].ravel() for r in runs]).astype(np.float64) for runs in (got, want)
    )
    return float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1))


def compare(got: Sequence[Feed], want: Sequence[Feed], exact: Sequence[Feed] | None) -> Verdict:
    """`exact` is the float model's result, if `want` is from a form that rounds."""
    details = []
    for name in want[0]:
        error = _distance(got, want, name)
        detail = f"{name} is {error:.2g} from onnxruntime"
        matches = error <= TOLERANCE
        if exact is not None:
            ours, theirs = _distance(got, exact, name), _distance(want, exact, name)
            detail += f", and {ours:.2g} from the float model against its {theirs:.2g}"
            matches = matches or ours <= ALLOWANCE * theirs < math.inf
        if not matches:
            return Verdict(Outcome.FAILED, detail)
        details.append(detail)
    return Verdict(Outcome.MATCHED, "; ".join(details))


def _operators(model: onnx.ModelProto) -> Counter[str]:
    return Counter(node.op_type for node in model.graph.node)


def _has_infinite_scale(model: onnx.ModelProto) -> bool:
    scales = {node.input[1] for node in model.graph.node if node.op_type == "QuantizeLinear"}
    tensors = (tensor for tensor in model.graph.initializer if tensor.name in scales)
    return any(np.isinf(numpy_helper.to_array(tensor)).any() for tensor in tensors)


def check(export: Export, form: str, device: Device) -> Verdict:
    """The form's file is written beside the export, unless it or the tool's refusal is there."""
    path = export.path.with_stem(form)
    tool = TOOLS.get(form)
    if tool and tool.needs_kind and export.kind is None:
        return Verdict(Outcome.UNCHANGED)
    refusal = (path if export.path.exists() else export.path).with_suffix(".refused")
    if tool and not path.exists() and not refusal.exists():
        try:
            tool.write(export, path)
        except ImportError:
            raise
        except Exception as error:
            refusal.write_text(f"{type(error).__name__}: {error}")
    if refusal.exists():
        return Verdict(Outcome.UNWRITTEN, refusal.read_text())
    model = onnx.load(path)
    if tool and _operators(model) == _operators(onnx.load(export.path)):
        return Verdict(Outcome.UNCHANGED)
    if _has_infinite_scale(model):
        return Verdict(Outcome.UNWRITTEN, "calibration met an infinity, and made a scale of it")
    try:
        exact = _expected(export.path, export.feeds) if tool and tool.rounds else None
        on_tensor_cores = form == "fp16" and isinstance(device, int)
        want = _expected(_with_rounded_operands(model) if on_tensor_cores else path, export.feeds)
    except Exception as error:
        if not tool or tool.rounds or "NOT_IMPLEMENTED" not in str(error):
            return Verdict(Outcome.UNRUNNABLE, str(error))
        # The optimizer has written an operator that onnxruntime runs only on a GPU.
        exact, want = None, _expected(export.path, export.feeds)
    if not all(np.isfinite(values).all() for outputs in want for values in outputs.values()):
        return Verdict(Outcome.UNRUNNABLE, "its results are not finite")
    try:
        engine = burnish.build(path, device=device, tf32=False)
        return compare([engine.run(feed) for feed in export.feeds], want, exact)
    except burnish.Error as error:
        return Verdict(Outcome.FAILED, str(error))


def check_folder(forms: list[str], device: Device, folder: Path) -> list[Verdict]:
    # onnxruntime's tools tell of every node that they pass over.
    logging.disable(logging.ERROR)
    feeds = [read_tensors(data_set, "input") for data_set in sorted(folder.glob("test_data_set_*"))]
    export = Export(folder / "model.onnx", feeds, ARCHITECTURES[folder.name.split("-")[0]])
    return [check(export, form, device) for form in forms]
