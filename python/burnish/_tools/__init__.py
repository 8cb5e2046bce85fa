"""The tool's commands `verify` and `reduce`. Nothing here is an interface."""

import importlib.util

if importlib.util.find_spec("onnx") is None:
    raise SystemExit('this command needs the onnx package\n  remedy: pip install "burnish[tools]"')
