"""The V3 plugin that calls decorated functions."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from burnish.tensorrt._bindings import (
    DataType,
    DynamicPluginTensorDesc,
    IDimensionExpr,
    IExprBuilder,
    IPluginResourceContext,
    PluginCapabilityType,
    PluginTensorDesc,
    TensorFormat,
)
from burnish.tensorrt._plugins import (
    DimsExprs,
    IPluginV3,
    IPluginV3OneBuildV2,
    IPluginV3OneCore,
    IPluginV3OneRuntime,
    PluginField,
)
from burnish.tensorrt.plugin._attributes import to_field
from burnish.tensorrt.plugin._shapes import Shape, ShapeExpr, ShapeExprs
from burnish.tensorrt.plugin._tensors import SizeTensorDesc, Tensor, TensorDesc

#: The type and the format of each input and output.
Combination = list[tuple[DataType, TensorFormat]]


@dataclasses.dataclass
class Definition:
    namespace: str
    name: str
    describe: Callable[..., Any]
    input_count: int
    output_count: int
    #: Annotations, by name.
    attributes: dict[str, Any]
    defaults: dict[str, Any]
    run: Callable[..., Any] | None = None
    list_combinations: Callable[..., Any] | None = None


def _combination(tensors: Sequence[DynamicPluginTensorDesc]) -> Combination:
    return [(tensor.desc.type, tensor.desc.format) for tensor in tensors]


class DefinedPlugin(IPluginV3, IPluginV3OneCore, IPluginV3OneBuildV2, IPluginV3OneRuntime):
    plugin_version = "1"

    def __init__(self, definition: Definition, attributes: dict[str, Any]) -> None:
        self.plugin_name = definition.name
        self.plugin_namespace = definition.namespace
        self.num_outputs = definition.output_count
        self._definition = definition
        self._attributes = {**definition.defaults, **attributes}
        if missing := definition.attributes.keys() - self._attributes.keys():
            raise TypeError(f"{definition.name} lacks the attributes {sorted(missing)}")
        if definition.run is None:
            raise NotImplementedError(f"{definition.name} has no function marked with impl")
        self._run = definition.run
        self._input_types: list[DataType] = []
        self._inputs: list[TensorDesc] = []
        self._outputs: list[TensorDesc] = []
        self._offers: list[tuple[Combination, list[int]]] | None = None
        self._tactics: list[int] = []
        self._tactic = 0

    def _call(self, function: Callable[..., Any], inputs: Sequence[Any], **others: Any) -> Any:
        wanted = inspect.signature(function).parameters
        offered = {**self._attributes, **others}
        return function(*inputs, **{name: x for name, x in offered.items() if name in wanted})

    def get_capability_interface(self, type: PluginCapabilityType) -> DefinedPlugin:
        return self

    def clone(self) -> DefinedPlugin:
        return copy.copy(self)

    def attach_to_context(self, resource_context: IPluginResourceContext) -> DefinedPlugin:
        return self.clone()

    # The function needs types and shapes at once. Types are asked before shapes, and again after.
    def get_output_data_types(self, input_types: list[DataType]) -> list[DataType]:
        if self._outputs:
            return [output.dtype for output in self._outputs]
        self._input_types = input_types
        return [DataType.FLOAT] * self.num_outputs

    def get_output_shapes(
        self,
        inputs: list[DimsExprs],
        shape_inputs: list[DimsExprs],
        expr_builder: IExprBuilder,
    ) -> list[DimsExprs]:
        leaves: dict[object, IDimensionExpr] = {}

        def leaf(size: Any) -> ShapeExpr:
            made = ShapeExpr(size.get_constant_value() if size.is_constant() else None)
            made.bind(leaves, size)
            return made

        def build(size: ShapeExpr | int) -> IDimensionExpr:
            return ShapeExpr(size).build(expr_builder, leaves)

        self._inputs = [
            TensorDesc(ShapeExprs(map(leaf, shape)), dtype)
            for shape, dtype in zip(inputs, self._input_types, strict=True)
        ]
        described = self._call(self._definition.describe, self._inputs)
        self._outputs = [described] if isinstance(described, TensorDesc) else list(described)
        for index, output in enumerate(self._outputs):
            if isinstance(output, SizeTensorDesc):
                bounds = build(output.opt), build(output.upper_bound)
                output.expr().bind(leaves, expr_builder.declare_size_tensor(index, *bounds))
        return [DimsExprs(map(build, output.shape_expr)) for output in self._outputs]

    def get_aliased_input(self, output_index: int) -> int:
        aliased = self._outputs[output_index].get_aliased()
        return -1 if aliased is None else self._inputs.index(aliased)

    def _list_offers(
        self, tensors: list[DynamicPluginTensorDesc]
    ) -> list[tuple[Combination, list[int]]]:
        descs = [*self._inputs, *self._outputs]
        if self._definition.list_combinations is None:
            return [([(desc.dtype, TensorFormat.LINEAR) for desc in descs], [])]
        for desc, tensor in zip(descs, tensors, strict=True):
            desc.shape = shape = Shape(tensor.desc.dims)
            shape.min, shape.opt, shape.max = map(tuple, (tensor.min, tensor.opt, tensor.max))
        listed = self._call(self._definition.list_combinations, self._inputs, outputs=self._outputs)
        return [(row, each.tactic_list) for each in listed for row in each.expand(len(descs))]

    def supports_format_combination(
        self, pos: int, in_out: list[DynamicPluginTensorDesc], num_inputs: int
    ) -> bool:
        if self._offers is None:
            self._offers = self._list_offers(in_out)
        settled = _combination(in_out[: pos + 1])
        return any(row[: pos + 1] == settled for row, _ in self._offers)

    def configure_plugin(
        self, inputs: list[DynamicPluginTensorDesc], outputs: list[DynamicPluginTensorDesc]
    ) -> None:
        chosen = _combination([*inputs, *outputs])
        self._tactics = next(tactics for row, tactics in self._offers or () if row == chosen)

    def get_valid_tactics(self) -> list[int]:
        return self._tactics

    def set_tactic(self, tactic: int) -> None:
        self._tactic = tactic

    def get_fields_to_serialize(self) -> list[PluginField]:
        kinds = self._definition.attributes
        return [to_field(name, kinds[name], value) for name, value in self._attributes.items()]

    def enqueue(
        self,
        input_desc: list[PluginTensorDesc],
        output_desc: list[PluginTensorDesc],
        inputs: list[int],
        outputs: list[int],
        workspace: int,
        stream: int,
    ) -> None:
        def tensor(desc: PluginTensorDesc, address: int) -> Tensor:
            return Tensor(address, desc.type, Shape(desc.dims), desc.format, desc.scale, stream)

        given, written = map(tensor, input_desc, inputs), map(tensor, output_desc, outputs)
        self._call(self._run, [*given], outputs=(*written,), stream=stream, tactic=self._tactic)
