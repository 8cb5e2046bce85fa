"""Gives Optimum's decoders, whose caches grow with each step, ones of a fixed capacity."""

from pathlib import Path

from burnish._generate.libraries import library, reported_as

_PAST = "past_key_values."
# A branch may depend on the caches' length, and the other needs no change.
_UNSUITED = {"If", "GroupQueryAttention"}
_OLDEST_OPSET = 13


def with_fixed_caches(decoder: Path) -> bytes | None:
    """The model's new contents, or None if it is to stay as it is."""
    onnx = library("onnx", "reading an export")
    from burnish._caches import LENGTH, fix_caches

    with reported_as(f"{decoder} cannot be read", "export it, or download it, again"):
        model = onnx.load(decoder, load_external_data=False)
    inputs = [each.name for each in model.graph.input]
    own = [name for name in inputs if name.startswith(_PAST) and ".encoder." not in name]
    opset = max((use.version for use in model.opset_import if not use.domain), default=0)
    is_unsuited = any(node.op_type in _UNSUITED for node in model.graph.node)
    if (
        not own
        or inputs[0] != "input_ids"
        or LENGTH in inputs
        or is_unsuited
        or opset < _OLDEST_OPSET
    ):
        return None
    masks = [name for name in inputs if name == "attention_mask"]
    fix_caches(model, {name: name.replace(_PAST, "present.") for name in own}, masks)
    return bytes(model.SerializeToString())
