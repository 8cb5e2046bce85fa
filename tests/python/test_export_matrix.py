"""A small part of `./dev matrix`: what onnxruntime's tools make of a few exports."""

import numpy as np
import onnx
import pytest

from workloads import skeletons
from workloads.matrix.check import Outcome, check, compare
from workloads.matrix.names import ARCHITECTURES, IN_CI
from workloads.matrix.tools import Export

FORMS = {
    "bert-torchscript": "model extended fp16 dynamic qdq qoperator nf4",
    "classic_bert-torchscript": "model nf4",
    "llama-dynamo": "model extended nf4",
    "lstm_tagger-torchscript": "model dynamic",
    "efficientnet-torchscript": "extended fp16 dynamic qdq qoperator",
    "whisper-dynamo": "model",
    "dlrm-dynamo": "model extended",
}


def shuffled(feed, rng):
    return {k: rng.permutation(x.ravel()).reshape(x.shape) for k, x in feed.items()}


@pytest.mark.parametrize(
    ("name", "form"), [(name, form) for name in IN_CI for form in FORMS[name].split()]
)
def test_a_form_matches_onnxruntime(name, form, planned_device, rng, tmp_path):
    model, feed, _ = skeletons.refill(name)
    onnx.save(model, tmp_path / "model.onnx")
    # The ratio of two rounding errors varies threefold from one image's few outputs to another's.
    more = 63 if form == "fp16" and "pixel_values" in feed else 0
    feeds = [feed, *(shuffled(feed, rng) for _ in range(more))]
    export = Export(tmp_path / "model.onnx", feeds, ARCHITECTURES[name.split("-")[0]])
    outcome, detail = check(export, form, planned_device)
    assert outcome is Outcome.MATCHED, detail


@pytest.mark.parametrize(
    ("got", "exact", "outcome"),
    [
        ([1.0], None, Outcome.MATCHED),
        ([1.001], None, Outcome.FAILED),
        ([np.nan], None, Outcome.FAILED),
        ([1.0, 1.0], None, Outcome.FAILED),
        ([0.96], [1.1], Outcome.MATCHED),
        ([0.94], [1.1], Outcome.FAILED),
        ([np.nan], [1.1], Outcome.FAILED),
        ([2.0], [1.0, 1.0], Outcome.FAILED),
    ],
)
def test_the_comparison_tells_right_from_wrong(got, exact, outcome):
    def runs(values):
        return values and [{"y": np.float32(values)}]

    assert compare(runs(got), runs([1.0]), runs(exact)).outcome is outcome
