"""From a checkpoint of transformers to a decoder whose caches have a fixed capacity.

The models' own code is traced, by the path that it takes for a static cache. So nothing
here depends on the architecture, beyond the shape of Whisper's audio.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from onnxscript import ir
from torch.export import Dim
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, EncoderDecoderCache

from burnish._error import Error
from burnish._generate.files import ENCODER_STEM, ONNX_DECODER, read_json
from burnish._generate.libraries import loading, reported_as

Tensors = dict[str, torch.Tensor]

# The first with TensorScatter. Its other operators are those of the exporter's newest.
_OPSET = 24
# The sizes that are traced differ from each other, and from 0 and 1, which would be taken as fixed.
_ROWS, _TOKENS, _SOURCE, _CAPACITY = 2, 3, 5, 7
_NARROW = (torch.bfloat16, torch.float16)
_REMEDY = "use a decoder or an encoder-decoder with attention, or give an export of Optimum's"


class _FixedLayer(DynamicLayer):
    """One layer's keys and values, of which `length` slots are filled."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, length: torch.Tensor) -> None:
        super().__init__()
        self.keys, self.values, self.length = keys, values, length
        self.is_initialized = True

    def _written(self, cache: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
        if not torch.compiler.is_exporting():
            return cache.index_copy(-2, self.length + torch.arange(new.shape[-2]), new)
        operands = (cache, new, self.length.expand(cache.shape[0]))
        return torch.onnx.ops.symbolic(
            "TensorScatter", operands, dtype=cache.dtype, shape=cache.shape
        )

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        self.keys, self.values = self._written(self.keys, keys), self._written(self.values, values)
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self.length[0]

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.keys.shape[-2], 0


class _SourceLayer(DynamicLayer):
    def __init__(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = keys, values, True


class _Function(torch.nn.Module):
    """A function of named tensors, as the exporter takes it."""

    def __init__(self, model: Any, function: Callable[[Tensors], Tensors]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, inputs: Tensors) -> Tensors:
        return self.function(inputs)


def _named(cache: Cache, prefix: str, kind: str = "") -> Tensors:
    return {
        f"{prefix}.{index}{kind}.{name}": tensor
        for index, layer in enumerate(cache.layers)
        for name, tensor in (("key", layer.keys), ("value", layer.values))
    }


def _pairs(inputs: Tensors, kind: str = "") -> list[tuple[torch.Tensor, torch.Tensor]]:
    layers = (f"past_key_values.{index}{kind}" for index in range(len(inputs)))
    found = [layer for layer in layers if f"{layer}.key" in inputs]
    return [(inputs[f"{layer}.key"], inputs[f"{layer}.value"]) for layer in found]


def _fixed_cache(inputs: Tensors) -> Cache:
    return Cache(layers=[_FixedLayer(*pair, inputs["cache_length"]) for pair in _pairs(inputs)])


def _decoder_inputs(filled: Cache) -> Tensors:
    """`filled` shows the caches' shapes."""
    if not filled.layers:
        raise ValueError("it keeps no keys and values from one token to the next")
    return {
        "input_ids": torch.zeros(_ROWS, _TOKENS, dtype=torch.int64),
        "attention_mask": torch.ones(_ROWS, _CAPACITY, dtype=torch.int64),
        "cache_length": torch.zeros(1, dtype=torch.int64),
    } | {
        name: torch.zeros(*tensor.shape[:-2], _CAPACITY, tensor.shape[-1])
        for name, tensor in _named(filled, "past_key_values").items()
    }


def _store_narrow(graph: Any) -> None:
    """Weights were widened to be traced. They go back to 16 bits where that loses nothing."""
    for value in list(graph.initializers.values()):
        wide = getattr(value.const_value, "raw", None)
        if not isinstance(wide, torch.Tensor) or wide.dtype != torch.float32 or wide.dim() < 2:
            continue
        kind = next((kind for kind in _NARROW if torch.equal(wide.to(kind).float(), wide)), None)
        if kind is None:
            continue
        tensor = type(value.const_value)(wide.detach().to(kind), name=value.name)
        cast = ir.node("Cast", [value], {"to": int(ir.DataType.FLOAT)}, name=f"{value.name}/Cast")
        cast.outputs[0].name = f"{value.name}/wide"
        for user, position in list(value.uses()):
            if user is not cast:
                user.replace_input_with(position, cast.outputs[0])
        value.const_value, value.dtype = tensor, tensor.dtype
        graph.insert_before(graph[0], cast)


def _check(
    decode: Callable[[Tensors], Tensors], inputs: Tensors, plain: Callable[..., Any]
) -> None:
    """Two runs over a cache, with padding where the loop uses it, must give what `plain` does."""
    start = int("position_ids" in inputs)
    tokens = torch.arange(3, 3 + _ROWS * 2 * _TOKENS).reshape(_ROWS, -1)
    slots, given = torch.arange(_CAPACITY).expand(_ROWS, -1), dict(inputs)
    for done in (0, _TOKENS):
        given["input_ids"] = tokens[:, done : done + _TOKENS]
        given["attention_mask"] = ((slots >= start) & (slots < start + done + _TOKENS)).long()
        given["cache_length"] = torch.tensor([start + done])
        if start:
            given["position_ids"] = slots[:, done : done + _TOKENS]
        results = decode(given)
        given |= {name.replace("present", "past_key_values"): results[name] for name in results}
        expected = plain(tokens[:, : done + _TOKENS]).logits
        if not (results["logits"] - expected).abs().max() <= 1e-3 * expected.abs().max():
            raise ValueError("it gives other scores with a cache of fixed capacity than without")


def _varying_axes(name: str, tensor: torch.Tensor) -> dict[int, str]:
    if name == "cache_length":
        return {}
    axis = tensor.dim() - 2 if name.startswith("past_") else 1
    length = {_TOKENS: "tokens", _SOURCE: "source", _CAPACITY: "capacity"}.get(tensor.shape[axis])
    # Speech has a fixed length.
    return {0: "rows"} | ({axis: length} if length and name != "input_features" else {})


def _write(model: Any, function: Callable[[Tensors], Tensors], inputs: Tensors, path: Path) -> None:
    axes = {name: _varying_axes(name, tensor) for name, tensor in inputs.items()}
    dims = {name: Dim(name, max=2**24) for each in axes.values() for name in each.values()}
    shapes = {name: {axis: dims[dim] for axis, dim in axes[name].items()} for name in inputs}
    # Without the last argument, it fails on conditions that always hold but that it cannot prove.
    program = torch.export.export(
        _Function(model, function).eval(),
        (inputs,),
        dynamic_shapes=(shapes,),
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    exported = torch.onnx.export(program, dynamo=True, optimize=False, verbose=False).model
    exported.opset_imports[""] = _OPSET
    graph = exported.graph
    ir.passes.common.RemoveUnusedNodesPass()(exported)
    ir.passes.common.ClearMetadataAndDocStringPass()(exported)
    for node in graph:
        for value in node.outputs:
            value.metadata_props.clear()
            value.shape = value.shape if value.is_graph_output() else None
    names = [*inputs, *program.call_spec.out_spec.context]
    for value, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
        value.name = name
        for axis, dim in axes.get(name, {}).items():
            value.shape = ir.Shape([*value.shape[:axis], dim, *value.shape[axis + 1 :]])
    _store_narrow(graph)
    with reported_as(f"{path} cannot be written", "free some space, or set BURNISH_CACHE_DIR"):
        ir.save(exported, path, external_data=f"{path.name}.data")


def _export_decoder(model: Any, folder: Path) -> None:
    filled = DynamicCache()
    model(torch.zeros(_ROWS, 1, dtype=torch.int64), past_key_values=filled, use_cache=True)
    inputs = _decoder_inputs(filled)
    if "position_ids" in inspect.signature(model.forward).parameters:
        inputs["position_ids"] = torch.zeros_like(inputs["input_ids"])

    def decode(given: Tensors) -> Tensors:
        cache = _fixed_cache(given)
        plain = {name: given[name] for name in given if name.endswith(("_ids", "_mask"))}
        logits = model(**plain, past_key_values=cache, use_cache=True).logits
        return {"logits": logits} | _named(cache, "present")

    _check(decode, inputs, lambda tokens: model(tokens, use_cache=False))
    _write(model, decode, inputs, folder / ONNX_DECODER)


def _export_encoder_decoder(model: Any, folder: Path) -> None:
    """The encoder gives each layer's keys and values for the source, so no step computes them."""
    config = model.config
    if model.main_input_name == "input_features":
        frames = 2 * config.max_source_positions
        source = {"input_features": torch.zeros(_ROWS, config.num_mel_bins, frames)}
    else:
        ones = torch.ones(_ROWS, _SOURCE, dtype=torch.int64)
        source = {"input_ids": ones, "attention_mask": ones.clone()}

    def first_step(given: Tensors) -> Any:
        start = torch.zeros(given[model.main_input_name].shape[0], 1, dtype=torch.int64)
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        return model(**given, decoder_input_ids=start, past_key_values=cache, use_cache=True)

    def encode(given: Tensors) -> Tensors:
        return _named(
            first_step(given).past_key_values.cross_attention_cache, "present", ".encoder"
        )

    first = first_step(source)
    width = first.encoder_last_hidden_state.shape[-1]
    inputs = _decoder_inputs(first.past_key_values.self_attention_cache)
    crossed = _named(first.past_key_values.cross_attention_cache, "past_key_values", ".encoder")
    inputs |= {name: tensor.contiguous() for name, tensor in crossed.items()}
    if "attention_mask" in source:
        inputs["encoder_attention_mask"] = source["attention_mask"]

    def decode(given: Tensors) -> Tensors:
        cache, pairs = _fixed_cache(given), _pairs(given, ".encoder")
        # With its keys and values given, the layers look only at the shape of the encoder's result.
        states = torch.zeros(pairs[0][0].shape[0], pairs[0][0].shape[-2], width)
        both = EncoderDecoderCache(cache, Cache(layers=[_SourceLayer(*pair) for pair in pairs]))
        logits = model(
            encoder_outputs=(states,),
            attention_mask=given.get("encoder_attention_mask"),
            decoder_input_ids=given["input_ids"],
            decoder_attention_mask=given["attention_mask"],
            past_key_values=both,
            use_cache=True,
        ).logits
        return {"logits": logits} | _named(cache, "present")

    _check(decode, inputs, lambda tokens: model(**source, decoder_input_ids=tokens))
    _write(model, encode, source, folder / f"{ENCODER_STEM}.onnx")
    _write(model, decode, inputs, folder / ONNX_DECODER)


def _model_class(checkpoint: Path) -> Any:
    config = read_json(checkpoint / "config.json")
    kind = config.get("model_type")
    if kind is None:
        raise Error(f"{checkpoint} has no config.json with a model_type", "add the model's own")
    names = transformers.models.auto.modeling_auto
    if kind == "whisper":
        return transformers.AutoModelForSpeechSeq2Seq
    has_encoder = config.get("is_encoder_decoder", True)
    if has_encoder and kind in names.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
        return transformers.AutoModelForSeq2SeqLM
    if kind in names.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return transformers.AutoModelForCausalLM
    raise Error(
        f"the architecture {kind!r} is unknown, or generates no text",
        f"use one that transformers {transformers.__version__} has; its own code is never run",
    )


def _load(checkpoint: Path) -> Any:
    with loading(f"{checkpoint} cannot be loaded", "check its files, or download them again"):
        model, report = _model_class(checkpoint).from_pretrained(
            checkpoint,
            dtype=torch.float32,
            attn_implementation="eager",
            trust_remote_code=False,
            local_files_only=True,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        cause = f"the checkpoint lacks {missing[0]!r}, which a {type(model).__name__} needs"
        raise Error(cause, "use a model that was trained to generate text")
    for module in model.modules():
        # Some rotary tables change past a length, which is then taken as the model's context.
        if isinstance(kinds := getattr(module, "rope_type", None), str | dict):
            module.rope_type = "fixed" if isinstance(kinds, str) else dict.fromkeys(kinds, "fixed")
    model.get_output_embeddings().register_forward_pre_hook(lambda _, given: given[0][:, -1:])
    return model.eval().requires_grad_(False)


def export(checkpoint: Path, folder: Path) -> None:
    model = _load(checkpoint)
    subject = f"the architecture {model.config.model_type!r} cannot be exported"
    with loading(subject, _REMEDY), torch.no_grad():
        has_encoder = model.config.is_encoder_decoder
        (_export_encoder_decoder if has_encoder else _export_decoder)(model, folder)
