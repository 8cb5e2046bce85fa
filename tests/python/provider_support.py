"""Sessions of onnxruntime with burnish's provider."""

import json
from pathlib import Path

import onnxruntime

import burnish.onnxruntime


def open_session(model, device, session_options=None, **options):
    """`model` is a path or a ModelProto. TF32 is off unless it is asked for."""
    name = burnish.onnxruntime.register()
    source = model if isinstance(model, Path) else model.SerializeToString()
    providers = [(name, {"device_id": device, "tf32": False} | options), "CPUExecutionProvider"]
    return onnxruntime.InferenceSession(source, session_options, providers=providers)


def run_session(session, feed):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def profiling(folder):
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(folder / "profile")
    return options


def what_ran(session):
    """For a session with `profiling` that has run once: "burnish", or else each node's operator."""
    events = json.loads(Path(session.end_profiling()).read_text())
    ran = (event["args"] for event in events if event["name"].endswith("_kernel_time"))
    names = ["burnish" if "Burnish" in each["op_name"] else each["op_name"] for each in ran]
    return [name for name in names if not name.startswith("Memcpy")]
