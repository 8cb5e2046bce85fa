"""PyTorch's modules as engines: `burnish.compile`, and the back end of `torch.compile`."""

from burnish.torch._backend import backend
from burnish.torch._module import CompiledModule, compile

__all__ = ["CompiledModule", "backend", "compile"]
