"""The decorators, and the creators that they register."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable
from typing import Any, TypeVar

from burnish.tensorrt._bindings import ITensor, TensorRTPhase, get_plugin_registry
from burnish.tensorrt._plugins import IPluginCreatorV3One, PluginFieldCollection
from burnish.tensorrt.plugin._attributes import from_field, to_field
from burnish.tensorrt.plugin._plugin import DefinedPlugin, Definition
from burnish.tensorrt.plugin._tensors import TensorDesc

Function = TypeVar("Function", bound=Callable[..., Any])

#: `op.NAMESPACE.NAME(*tensors, **attributes)` gives the argument of `add_plugin`.
op = types.SimpleNamespace()


class _Creator(IPluginCreatorV3One):
    plugin_version = "1"

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.name = definition.name
        self.plugin_namespace = definition.namespace
        self.field_names = [to_field(*each) for each in definition.attributes.items()]

    def create_plugin(
        self, name: str, field_collection: PluginFieldCollection, phase: TensorRTPhase
    ) -> DefinedPlugin:
        kinds = self.definition.attributes
        given = {field.name: from_field(kinds[field.name], field) for field in field_collection}
        return DefinedPlugin(self.definition, given)

    def __call__(self, *inputs: ITensor, **attributes: Any) -> tuple[Any, ...]:
        kinds = self.definition.attributes
        if len(inputs) != self.definition.input_count or attributes.keys() - kinds.keys():
            count, names = self.definition.input_count, ", ".join(kinds) or "none"
            raise TypeError(f"{self.name} takes {count} tensors, and these attributes: {names}")
        fields = PluginFieldCollection(to_field(k, kinds[k], v) for k, v in attributes.items())
        plugin = self.create_plugin(self.name, fields, TensorRTPhase.BUILD)
        return list(inputs), [], plugin


def _split(plugin_id: str) -> tuple[str, str]:
    namespace, separator, name = plugin_id.partition("::")
    if not (namespace and separator and name):
        raise ValueError(f"{plugin_id!r} is not of the form 'namespace::name'")
    return namespace, name


def register(plugin_id: str, lazy_register: bool = False) -> Callable[[Function], Function]:
    """For the function that describes the outputs. Its annotations give inputs and attributes."""
    namespace, name = _split(plugin_id)

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function, eval_str=True)
        kinds = {key: parameter.annotation for key, parameter in signature.parameters.items()}
        attributes = {key: kind for key, kind in kinds.items() if kind is not TensorDesc}
        returned = signature.return_annotation
        outputs = (returned,) if returned is TensorDesc else getattr(returned, "__args__", ())
        if not outputs or ... in outputs:
            raise TypeError(f"{plugin_id} must be annotated to return each of its TensorDescs")
        defaults = {
            key: parameter.default
            for key, parameter in signature.parameters.items()
            if parameter.default is not parameter.empty
        }
        input_count = len(kinds) - len(attributes)
        creator = _Creator(
            Definition(namespace, name, function, input_count, len(outputs), attributes, defaults)
        )
        if not get_plugin_registry().register_creator(creator, namespace):
            raise ValueError(f"{plugin_id} is already registered")
        setattr(vars(op).setdefault(namespace, types.SimpleNamespace()), name, creator)
        return function

    return decorate


def _attaching(plugin_id: str, role: str) -> Callable[[Function], Function]:
    namespace, name = _split(plugin_id)
    creator = getattr(getattr(op, namespace, None), name, None)
    if creator is None:
        raise ValueError(f"{plugin_id} has not been registered")

    def decorate(function: Function) -> Function:
        setattr(creator.definition, role, function)
        return function

    return decorate


def impl(plugin_id: str) -> Callable[[Function], Function]:
    """For the function that runs. It may ask for attributes, `outputs`, `stream` and `tactic`."""
    return _attaching(plugin_id, "run")


def autotune(plugin_id: str) -> Callable[[Function], Function]:
    """For a function that lists AutoTuneCombinations. With none, tensors stay as they are."""
    return _attaching(plugin_id, "list_combinations")
