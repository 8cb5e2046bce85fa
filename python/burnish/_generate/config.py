"""What a model's JSON files say of its limits, and of how it generates."""

from pathlib import Path
from typing import Any

from burnish._generate.files import read_json

# Where their rotary tables change, which genai's files do not record.
_PHI_ORIGINAL_CONTEXT = 4096


class Config:
    def __init__(self, folder: Path) -> None:
        whole = read_json(folder / "config.json")
        self._model: dict[str, Any] = whole | (whole.get("text_config") or {})
        genai = read_json(folder / "genai_config.json")
        self._genai: dict[str, Any] = genai.get("model", {})
        self.is_genai = bool(genai)
        self.has_encoder = bool(whole.get("is_encoder_decoder"))
        self.is_speech = "num_mel_bins" in whole and "max_source_positions" in whole
        if genai:
            # Its max_length is only the context.
            settings = self._genai | genai.get("search", {}) | {"max_length": None}
        else:
            # Older models keep these settings among the others.
            settings = read_json(folder / "generation_config.json") or self._model
        self.generation = {name: value for name, value in settings.items() if value is not None}

    def _first(self, *names: str) -> Any:
        return next(filter(None, (self._model.get(name) for name in names)), None)

    def token(self, name: str) -> Any:
        return self.generation.get(name, self._model.get(name))

    @property
    def context(self) -> int | None:
        """The most tokens that the decoder has positions for."""
        if self.is_genai:
            stated: int | None = self._genai.get("context_length")
            is_phi = str(self._genai.get("type")).startswith(("phi3", "phimoe"))
            return min(stated, _PHI_ORIGINAL_CONTEXT) if stated and is_phi else stated
        rotary = self._first("rope_parameters", "rope_scaling") or {}
        # Past their original length, these tables change for the earlier tokens too.
        for table in (rotary, *(each for each in rotary.values() if isinstance(each, dict))):
            name = "original_max_position_embeddings"
            original = self._first(name) or table.get(name)
            if original and table.get("rope_type", table.get("type")) in ("longrope", "su"):
                return int(original)
        # T5's n_positions is only what it was trained on.
        names = ["max_target_positions", "max_position_embeddings"]
        most: int | None = self._first(*names, *([] if self.has_encoder else ["n_positions"]))
        return most

    @property
    def source(self) -> int | None:
        """The most positions that the encoder has."""
        most: int | None = self._first("max_source_positions", "max_position_embeddings")
        return most

    @property
    def head_size(self) -> int | None:
        size: int | None = self._genai.get("decoder", {}).get("head_size")
        return size

    @property
    def precision(self) -> str:
        """The one that the weights are stored in."""
        return {"float16": "fp16", "bfloat16": "bf16"}.get(
            self._first("dtype", "torch_dtype"), "fp32"
        )
