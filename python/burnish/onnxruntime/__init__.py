"""burnish as an execution provider of onnxruntime."""

from burnish.onnxruntime._sessions import LIBRARY, PROVIDER, register

__all__ = ["LIBRARY", "PROVIDER", "register"]
