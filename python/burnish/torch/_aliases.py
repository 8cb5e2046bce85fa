"""Whether `reshape` and `contiguous` give a view or a copy depends on their operand's layout.

A trace sees contiguous arguments. So it holds for others only if nothing that may be a view of them
is written to.
"""

from collections import defaultdict
from typing import Any

from torch import fx
from torch.utils import _pytree as pytree


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """By name, for a call of an operator."""
    declared = node.target._schema.arguments
    defaults = {each.name: each.default_value for each in declared}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def _writes(module: fx.GraphModule) -> bool:
    graphs = (each.graph for each in module.modules() if isinstance(each, fx.GraphModule))
    schemas = (getattr(node.target, "_schema", None) for graph in graphs for node in graph.nodes)
    return any(schema is not None and schema.is_mutable for schema in schemas)


def _aliased(node: fx.Node) -> list[tuple[Any, bool]]:
    """The arguments that its result may be a view of, and whether it may write to each."""
    if schema := getattr(node.target, "_schema", None):
        given = arguments_of(node)
        aliased = (each for each in schema.arguments if each.alias_info)
        return [(given[each.name], each.alias_info.is_write) for each in aliased]
    # It picks one of several results, or calls a block such as an autocast's.
    named = (each.target for each in node.all_input_nodes if each.op == "get_attr")
    blocks = [getattr(node.graph.owning_module, name) for name in named]
    writes = any(isinstance(each, fx.GraphModule) and _writes(each) for each in blocks)
    return [(node.all_input_nodes, writes)]


def maybe_written(program: Any) -> set[int]:
    """Positions among the exported program's arguments."""
    names = program.graph_signature.user_inputs
    sources: defaultdict[Any, set[int]] = defaultdict(set)
    written: set[int] = set()
    for node in program.graph.nodes:
        if node.op == "placeholder" and node.name in names:
            sources[node].add(names.index(node.name))
        for argument, writes in _aliased(node) if node.op == "call_function" else ():
            for each in pytree.tree_leaves(argument):
                reached = sources[each] if isinstance(each, fx.Node) else set()
                sources[node] |= reached
                written |= reached if writes else set()
    return written
