"""What torch.export needs in order to give a graph that is right for every size that it allows."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.fx.experimental import _config as shape_config
from torch.utils import _pytree as pytree

from burnish.torch._settings import Refusal

if TYPE_CHECKING:
    from burnish.torch._symbols import Formulas


@contextlib.contextmanager
def export_modes() -> Iterator[None]:
    """Without `backed_size_oblivious`, a trace would assume that no size that varies is 1."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        shape_config.patch(backed_size_oblivious=True),
    ):
        yield


@contextlib.contextmanager
def _symbolic_lengths(root: torch.nn.Module) -> Iterator[None]:
    """`len` must return a number, which would fix a size. So the module's files get another."""

    def length(sized: Any) -> Any:
        return sized.shape[0] if isinstance(sized, Tensor) and sized.ndim else len(sized)

    files = (getattr(type(module).forward, "__globals__", {}) for module in root.modules())
    patched = {id(names): names for names in files if "len" not in names}.values()
    for names in patched:
        names["len"] = length
    try:
        yield
    finally:
        for names in patched:
            del names["len"]


class _LstmStates(torch.overrides.TorchFunctionMode):
    """PyTorch's rule for fake tensors gives an LSTM's last states an axis too many."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        results = function(*args, **(kwargs or {}))
        if function is not torch.lstm or not isinstance(args[1], tuple | list):
            return results
        states = (new.reshape(old.shape) for new, old in zip(results[1:], args[1], strict=True))
        return results[0], *states


@contextlib.contextmanager
def calling(root: torch.nn.Module, has_varying_sizes: bool) -> Iterator[None]:
    """Surrounds the call that is traced."""
    with contextlib.ExitStack() as stack:
        if has_varying_sizes:
            stack.enter_context(_symbolic_lengths(root))
        if any(isinstance(module, torch.nn.LSTM) for module in root.modules()):
            stack.enter_context(_LstmStates())
        yield


def settle_squeezes(program: Any, formulas: "Formulas") -> Iterator[str]:
    """Names only the axes that each squeeze removes, as ONNX needs. Yields guards for the rest."""
    aten, changed = torch.ops.aten, set()
    for node in nodes_of(program):
        if getattr(node.target, "overloadpacket", None) not in (aten.squeeze, aten.squeeze_):
            continue
        shape, removed = node.args[0].meta["val"].shape, []
        axes = pytree.tree_leaves(node.args[1]) if node.args[1:] else range(len(shape))
        for axis in axes if shape else ():
            size = shape[axis]
            if (source := formulas.of(size)) is None:
                raise Refusal("it squeezes an axis whose size depends on a tensor's values")
            is_one = (size.node.hint if isinstance(size, torch.SymInt) else size) == 1
            removed += [axis] * is_one
            if isinstance(size, torch.SymInt):
                yield f"({source} == 1) == {is_one}"
        if node.target.overloadpacket is aten.squeeze:
            node.target, node.args = aten.squeeze.dims, (node.args[0], removed)
            if not removed:
                node.target, node.args = aten.alias.default, node.args[:1]
            changed.add(node.graph.owning_module)
    for module in changed:
        module.recompile()


def nodes_of(program: Any) -> Iterator[Any]:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from module.graph.nodes
