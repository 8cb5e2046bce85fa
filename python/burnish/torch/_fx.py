"""Reading and cutting the graphs that Dynamo makes.

A graph is cut only into stretches in its own order, so whatever changes a tensor in place still
comes before and after the same things.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.utils import _pytree as pytree

from burnish.torch._fast_paths import FORMULAS
from burnish.torch._signature import Axis, Leaf, leaf_of

_OWN_PACKAGES = ("torch", "burnish", "_operator", "operator", "builtins", "math")
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
# They have no result, but no effect outside the graph either.
_WITHOUT_RESULTS = (operator.setitem, torch._check, torch._assert, torch._C._log_api_usage_once)
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)
_RESHAPES_IN_PLACE = ("squeeze_", "unsqueeze_", "transpose_", "t_", "resize_", "set_")


def example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def operations(module: fx.GraphModule) -> list[fx.Node]:
    return [node for node in module.graph.nodes if node.op.startswith("call_")]


def has_tensors(node: fx.Node) -> bool:
    return any(isinstance(each, Tensor) for each in pytree.tree_leaves(example_of(node)))


def uses_tensors(node: fx.Node) -> bool:
    return has_tensors(node) or any(map(has_tensors, node.all_input_nodes))


def operator_name(node: fx.Node) -> str:
    if isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(node.target)
    return str(getattr(node.target, "__name__", node.target))


def current_place() -> str:
    """The function that Dynamo is compiling."""
    context = torch._guards.TracingContext.try_get()
    code = context.traced_code[0] if context and context.traced_code else None
    return f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})" if code else "the graph"


def mark_weights(module: fx.GraphModule, examples: Sequence[Any]) -> None:
    """Dynamo passes parameters and buffers as inputs, and notes that their addresses are fixed."""
    for node, value in zip(module.graph.find_nodes(op="placeholder"), examples, strict=True):
        is_static = getattr(value, "_dynamo_static_input_type", None) is not None
        if isinstance(value, torch.nn.Parameter) or is_static:
            sizes = example_of(node).shape
            node.meta["is_weight"] = all(isinstance(size, int) for size in sizes)


def is_weight(node: fx.Node) -> bool:
    return bool(node.meta.get("is_weight"))


def _sizes(example: Any) -> Sequence[Any]:
    return example.shape if isinstance(example, Tensor) else [example]


def varying_axes(inputs: Sequence[fx.Node]) -> set[Axis]:
    leaves = pytree.tree_leaves(list(map(example_of, inputs)))
    return {
        (position, axis)
        for position, leaf in enumerate(leaves)
        for axis, size in enumerate(_sizes(leaf))
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    }


def leaf_of_example(example: Any) -> Leaf:
    """With the sizes of the first call, or 2 where those depend on data."""

    def guess(number: Any) -> Any:
        hint = number.node.hint if hasattr(number, "node") else number
        return number.node.pytype(2) if hint is None and hasattr(number, "node") else hint

    if isinstance(example, Tensor):
        empty = leaf_of(torch.empty(0, dtype=example.dtype, device=example.device))
        return empty._replace(sizes=tuple(map(guess, example.shape)))
    if isinstance(example, torch.Size):
        return leaf_of(torch.Size(map(guess, example)))
    return leaf_of(guess(example))


def kind_of(node: fx.Node) -> str:
    """Nodes of one kind differ only in their sizes."""

    def outline_of(example: Any) -> Any:
        if isinstance(example, Tensor):
            return example.dtype, example.device, example.ndim
        return type(example)

    def described(each: fx.Node) -> Any:
        return (
            each.target if each.op == "get_attr" else pytree.tree_map(outline_of, example_of(each))
        )

    return repr((node.op, node.target, fx.map_arg((node.args, node.kwargs), described)))


def obstacle(node: fx.Node) -> str | None:
    """Why a node cannot be taken, where that is known without trying."""
    is_operator = isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    if is_operator and not operator_name(node).startswith(("aten.", "prims.", "torchvision.")):
        return "it is a custom operator"
    if node.op == "call_module":
        return "Dynamo did not trace into it"
    return None


def depends_on_strides(node: fx.Node) -> bool:
    return "as_strided" in operator_name(node)


def mode_changes(module: fx.GraphModule, is_split: bool) -> set[fx.Node]:
    """The nodes that are there for an effect, such as turning gradients off, which a trace loses.

    An autocast block can stay in a graph that is taken whole.
    """

    def is_effect(node: fx.Node) -> bool:
        results = pytree.tree_leaves(example_of(node))
        has_result = any(isinstance(each, (Tensor, *_NUMBERS, torch.Size)) for each in results)
        is_known = node.op == "call_method" or node.target in _WITHOUT_RESULTS
        return not (has_result or is_known or operator_name(node).startswith("_assert_scalar"))

    effects = list(filter(is_effect, operations(module)))
    targets = [node.target for node in effects]
    entries, exits = targets.count(_enter_autocast), targets.count(_exit_autocast)
    return set() if not is_split and entries == exits == len(targets) / 2 else set(effects)


def source_of(module: fx.GraphModule) -> str | None:
    """Its code, unless that names something which may be different in another process."""
    for node in module.graph.nodes:
        package = str(getattr(node.target, "__module__", "")).split(".")[0]
        is_foreign = node.op == "call_function" and package not in _OWN_PACKAGES
        if is_foreign or node.op in ("get_attr", "call_module"):
            return None
    return str(module.code)


def prepare(module: fx.GraphModule) -> None:
    """Rewrites what Dynamo has that an engine would lack, or be slow with."""
    for node in operations(module):
        node.target = FORMULAS.get(node.target, node.target)
    _read_sizes_from_tensors(module)
    _keep_floats_in_tensors(module)
    module.recompile()


def reads_a_float(node: fx.Node) -> bool:
    """Dynamo passes a Python float that varies as a tensor, and starts by reading that."""
    example = example_of(node)
    is_given = isinstance(example, torch.SymFloat) and example.node.hint is not None
    return is_given and node.target == "item" and node.args[0].op == "placeholder"


def _keep_floats_in_tensors(module: fx.GraphModule) -> None:
    """Then one engine serves every value. Any other use of a float makes an engine for each."""
    last_input = module.graph.find_nodes(op="placeholder")[-1:]
    for node in filter(reads_a_float, operations(module)):
        for user in list(node.users):
            others = [example_of(each) for each in user.all_input_nodes if each is not node]
            keeps_type = all(
                isinstance(each, Tensor) and each.ndim > 0 and each.is_floating_point()
                for each in others
            )
            if user.target in _ARITHMETIC and others and keeps_type:
                user.replace_input_with(node, node.args[0])
        if node.users:
            last_input[0].append(node)
        else:
            module.graph.erase_node(node)


def _read_sizes_from_tensors(module: fx.GraphModule) -> None:
    """Dynamo passes each size that varies as an integer too. An engine does better without."""
    inputs = module.graph.find_nodes(op="placeholder")
    places: dict[Any, tuple[fx.Node, int]] = {}
    for node in inputs:
        for axis, size in enumerate(_sizes(example_of(node)) if has_tensors(node) else ()):
            if isinstance(size, torch.SymInt):
                places.setdefault(size.node.expr, (node, axis))
    changes_shapes = any(operator_name(node) in _RESHAPES_IN_PLACE for node in operations(module))
    for node in () if changes_shapes else inputs:
        example = example_of(node)
        if isinstance(example, torch.SymInt) and example.node.expr in places:
            for user in list(node.users):
                with module.graph.inserting_before(user):
                    size = module.graph.call_method("size", places[example.node.expr])
                size.meta["example_value"] = example
                user.replace_input_with(node, size)


def outline(
    module: fx.GraphModule, nodes: Sequence[fx.Node], keeps_all: bool = False
) -> tuple[fx.GraphModule, list[fx.Node], list[fx.Node]]:
    """A module of `nodes` alone, with the nodes that are its inputs and its outputs."""
    graph, inside = fx.Graph(), set(nodes)
    read = dict.fromkeys(n for node in nodes for n in node.all_input_nodes if n not in inside)
    inputs = [node for node in read if node.op != "get_attr"]
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in inputs:
        copies[node].meta = dict(node.meta)
    for node in [*(node for node in read if node.op == "get_attr"), *nodes]:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    outputs = [node for node in nodes if keeps_all or not inside.issuperset(node.users)]
    graph.output(tuple(copies[node] for node in outputs))
    return fx.GraphModule(module, graph), inputs, outputs


def with_outlined(
    module: fx.GraphModule,
    stretches: Sequence[Sequence[fx.Node]],
    replace: Callable[[fx.GraphModule], Callable[..., Any]],
) -> Callable[..., Any]:
    """Does what `module` does, but for each stretch calls what `replace` makes of it."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    by_last = {stretch[-1]: stretch for stretch in stretches}
    outlined = {node for stretch in stretches for node in stretch}
    for node in module.graph.nodes:
        if node not in outlined:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        elif node in by_last:
            part, inputs, outputs = outline(module, by_last[node])
            results = graph.call_function(replace(part), tuple(copies[each] for each in inputs))
            for position, output in enumerate(outputs):
                copies[output] = graph.call_function(operator.getitem, (results, position))
    forward: Callable[..., Any] = fx.GraphModule(module, graph).forward
    return forward
