"""What the zoo's models have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

Example = tuple[nn.Module, list[Tensor]]
# It is told whether to be tiny: a few layers, to try the benchmark without a GPU.
Definition = Callable[[bool], Example]


@dataclass(frozen=True)
class Entry:
    define: Definition
    # Large models are published in 16 bits, by PyTorch's newer exporter.
    large: bool = False
    # False if it copies from the host as it runs, which a CUDA graph cannot hold.
    capturable: bool = True

    @torch.no_grad()
    def make(self, tiny: bool = False) -> Example:
        """In fp32 and in eval mode, on PyTorch's default device."""
        torch.manual_seed(0)
        model, inputs = self.define(tiny)
        model.eval().requires_grad_(False)
        for path, buffer in model.named_buffers():
            if "inv_freq" in path:  # So that model.half() does not change the function.
                buffer.copy_(buffer.half())
        _fit_batch_norms(model, inputs)
        return model.eval(), inputs

    @torch.no_grad()
    def export(self, model: nn.Module, inputs: list[Tensor], path: Path) -> None:
        """The inputs are named in0, in1 and so on, and the first output out."""
        torch.onnx.export(
            model,
            tuple(inputs),
            str(path),
            input_names=[f"in{i}" for i in range(len(inputs))],
            output_names=["out"],
            dynamo=self.large,
            opset_version=18 if self.large else 17,
            verbose=False,
        )


def _fit_batch_norms(model: nn.Module, inputs: list[Tensor]) -> None:
    """They get the sample's statistics, and residual branches end small, as trained ones do."""
    norms = {
        k: m for k, m in model.named_modules() if isinstance(m, nn.BatchNorm2d | nn.BatchNorm3d)
    }
    for path, norm in norms.items():
        norm.train().momentum = None
        norm.bias.fill_(0.5)
        if path.endswith(("bn3", "conv2.1", "block.3.1")):
            norm.weight.fill_(0.2)
    if norms:
        model(*inputs)


class Call(nn.Module):
    """A module that is `call(model, *inputs)`."""

    def __init__(self, model: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Tensor) -> Any:
        return self.call(self.model, *inputs)


def field(model: nn.Module, name: str = "last_hidden_state") -> nn.Module:
    return Call(model, lambda m, *inputs: m(*inputs)[name])


def hugging_face(model: str, config: str, **settings: Any) -> Any:
    import transformers

    return getattr(transformers, model)(getattr(transformers, config)(**settings))


def vision(name: str, **settings: Any) -> nn.Module:
    import torchvision

    return torchvision.models.get_model(name, weights=None, **settings)


def images(tiny: bool, batch: int, size: int) -> list[Tensor]:
    return [torch.randn(2, 3, 64, 64) if tiny else torch.randn(batch, 3, size, size)]
