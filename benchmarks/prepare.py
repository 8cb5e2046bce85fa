"""Exports a model, and writes each row's inputs and onnxruntime's outputs for them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.rows import SEQUENCE_LENGTH, Row
from workloads import cases, export, models

_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def prepare(rows: Sequence[Row], work: Path, tiny: bool, threads: int) -> None:
    """`rows` are of one model."""
    torch.set_num_threads(threads)
    name = rows[0].model
    if not (work / name / "case.json").exists():
        cases.write(export.make_case(name, tiny), work / name, with_data=False)
    session = cases.reference_session((work / name / "model.onnx").read_bytes(), threads)
    input_names = [each.name for each in session.get_inputs()]
    output_names = [each.name for each in session.get_outputs()]
    for row in rows:
        folder = row.folder(work)
        folder.mkdir(exist_ok=True)
        tensors = models.input_maker(row.network, tiny)(row.batch, SEQUENCE_LENGTH)
        ends = sorted({0, row.batch - 1})
        feed = {}
        arrays: dict[str, Any] = {}
        for input_name, tensor in zip(input_names, tensors, strict=True):
            given = tensor.to(_TYPES[row.precision]) if tensor.is_floating_point() else tensor
            given.contiguous().view(torch.uint8).numpy().tofile(folder / f"{input_name}.bin")
            feed[input_name] = given[ends].to(tensor.dtype).numpy()
            arrays[f"shape:{input_name}"] = np.array(tensor.shape)
        for output_name, values in zip(output_names, session.run(None, feed), strict=True):
            arrays[f"ends:{output_name}"] = values
        np.savez(folder / "partial.npz", **arrays)
        (folder / "partial.npz").rename(folder / "expected.npz")
