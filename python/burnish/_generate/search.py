"""From a call's settings and a model's generation_config.json to the loop's Search."""

import math
from collections.abc import Mapping
from typing import Any

from burnish import _native
from burnish._error import Error

# Where neither the caller nor the model gives a limit.
USUAL_TOKENS = 256
_NO_LIMIT = 2**31 - 1
# transformers leaves its own defaults out of the file, and this one changes what is sampled.
_IMPLIED_TOP_K = 50

# By keyword, which is also Search's field: its name in generation_config.json.
KEYWORDS = {
    "max_tokens": "max_new_tokens",
    "min_tokens": "min_new_tokens",
    "end_tokens": "eos_token_id",
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "seed": "",
    "beams": "num_beams",
    "length_penalty": "length_penalty",
    "repetition_penalty": "repetition_penalty",
    "no_repeat_ngram": "no_repeat_ngram_size",
}
_FIELDS = KEYWORDS | {
    "max_length": "max_length",
    "min_length": "min_length",
    "renormalizes": "renormalize_logits",
    "source_repetition_penalty": "encoder_repetition_penalty",
    "source_no_repeat_ngram": "encoder_no_repeat_ngram_size",
    "banned_at_start": "begin_suppress_tokens",
    "forced_first": "forced_bos_token_id",
    "forced_last": "forced_eos_token_id",
}

# Settings that would change the text, each with the value at which it does not.
_REFUSED: dict[str, object] = {
    "constraints": None,
    "dola_layers": None,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "guidance_scale": 1,
    "max_time": None,
    "no_speech_threshold": None,
    "num_beam_groups": 1,
    "num_return_sequences": 1,
    "penalty_alpha": 0,
    "return_timestamps": False,
    "token_healing": False,
    "watermarking_config": None,
}
_REFUSED_IN_SAMPLING = {"epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None, "typical_p": 1}


def _refuse(defaults: Mapping[str, Any], neutral: Mapping[str, object]) -> None:
    for name, value in neutral.items():
        if defaults.get(name, value) != value:
            cause = f"the model's generation settings have {name}={defaults[name]!r}"
            raise Error(f"{cause}, which is not supported", "take it out of a copy of the folder")


def _biases(defaults: Mapping[str, Any], end_tokens: list[int]) -> list[tuple[list[int], float]]:
    ends = [[token] for token in end_tokens]
    banned = [words for words in defaults.get("bad_words_ids", []) if words not in ends]
    banned += [[token] for token in defaults.get("suppress_tokens", [])]
    biases = [(tokens, float(bias)) for tokens, bias in defaults.get("sequence_bias", [])]
    return biases + [(tokens, -math.inf) for tokens in banned]


def _settle_method(values: dict[str, Any], given: Mapping[str, Any], model_samples: bool) -> None:
    """What the caller asks for decides between sampling, beams and the likeliest token."""
    if "temperature" in given:
        samples = given["temperature"] != 0
    elif given.keys() & {"top_k", "top_p", "min_p"}:
        samples = True
    else:
        samples = model_samples and given.get("beams", 1) == 1
    asked_to_sample = samples and given.keys() & {"temperature", "top_k", "top_p", "min_p"}
    if asked_to_sample and "beams" not in given:
        values["beams"] = 1
    values["temperature"] = values.get("temperature", 1.0) if samples else 0.0
    if model_samples:
        values.setdefault("top_k", _IMPLIED_TOP_K)


def make_search(defaults: Mapping[str, Any], settings: Mapping[str, Any]) -> _native.Search:
    """A setting that is None takes the model's default."""
    for name in settings.keys() - KEYWORDS.keys():
        raise Error(f"there is no setting {name!r}", f"the search takes {', '.join(KEYWORDS)}")
    given = {name: value for name, value in settings.items() if value is not None}
    values = {field: defaults[name] for field, name in _FIELDS.items() if name in defaults} | given
    _settle_method(values, given, bool(defaults.get("do_sample")))
    _refuse(defaults, _REFUSED | (_REFUSED_IN_SAMPLING if values["temperature"] else {}))
    for new, total in (("max_tokens", "max_length"), ("min_tokens", "min_length")):
        if new in values:
            values.pop(total, None)
    values.setdefault("max_tokens", _NO_LIMIT if "max_length" in values else USUAL_TOKENS)
    for field in ("end_tokens", "forced_last"):
        if isinstance(values.get(field), int):
            values[field] = [values[field]]
    values["patience"] = {True: 0, "never": 2}.get(defaults.get("early_stopping", False), 1)

    search = _native.Search()
    for field, value in values.items():
        try:
            setattr(search, field, value)
        except TypeError:
            raise Error(f"{field} cannot be {value!r}", "check its type and its range") from None
    try:
        search.biases = _biases(defaults, search.end_tokens)
    except (TypeError, ValueError):
        cause = "the model's bad_words_ids, suppress_tokens or sequence_bias is malformed"
        raise Error(cause, "correct generation_config.json") from None
    return search


def room_for(search: _native.Search, prompt_length: int) -> int:
    """The longest that a text can become."""
    most = prompt_length + search.max_tokens
    return most if search.max_length is None else min(most, max(search.max_length, prompt_length))
