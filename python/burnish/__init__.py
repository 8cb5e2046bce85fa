"""Compiles ONNX models into engines, and runs them on an NVIDIA GPU or the CPU."""

from burnish import _native
from burnish._build import build, load, load_plugins
from burnish._compile import compile
from burnish._engine import Device, Engine, LayerInfo, TensorInfo, WeightInfo
from burnish._error import Error
from burnish._generate.generator import Generator
from burnish._generate.run import GenerationReport
from burnish._tensors import SupportsDLPack

__version__ = _native.version()

__all__ = [
    "Device",
    "Engine",
    "Error",
    "GenerationReport",
    "Generator",
    "LayerInfo",
    "SupportsDLPack",
    "TensorInfo",
    "WeightInfo",
    "build",
    "compile",
    "load",
    "load_plugins",
]
