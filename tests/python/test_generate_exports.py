"""Generating from other tools' exports gives the tokens that onnxruntime does."""

import json

import numpy as np
import onnx
import pytest

import burnish
from exported_decoders import CROSSED, GROUPED, GROWN, VOCABULARY, WIDTH, decoder, greedy, weights
from support import model_from_text

PROMPTS = [[4, 7, 19, 23, 8, 5], [17], [3, 25, 31]]


@pytest.mark.parametrize("form", ["optimum", "genai", "engine"])
def test_exported_decoders_match(form, planned_device, tmp_path, rng):
    model = decoder(GROUPED if form == "genai" else GROWN)
    if form == "engine":
        burnish.build(model, device=planned_device, tf32=False).save(tmp_path / "any.engine")
    else:
        onnx.save(model, tmp_path / "model.onnx")
    path = tmp_path / "any.engine" if form == "engine" else tmp_path
    generator = burnish.Generator(path, device=planned_device, context=600)
    has_length = any(each.name == "cache_length" for each in generator.engine.inputs)
    assert has_length == (form == "optimum")
    expected = [greedy(model, prompt, 10) for prompt in PROMPTS]
    assert generator.generate_tokens(PROMPTS, max_tokens=10) == expected
    generator.generate_tokens(PROMPTS[:1], max_tokens=10)
    # It is read in two parts, after what the cache holds.
    longer = PROMPTS[0] + expected[0][:4] + rng.integers(0, VOCABULARY, 530).tolist()
    assert generator.generate_tokens([longer], max_tokens=3) == [greedy(model, longer, 3)]
    assert generator.report.reused_tokens >= 10


@pytest.mark.parametrize("attention", [GROWN, GROUPED], ids=["optimum", "genai"])
def test_caches_grow_during_a_long_answer(attention, planned_device, tmp_path):
    model = decoder(attention)
    onnx.save(model, tmp_path / "model.onnx")
    generator = burnish.Generator(tmp_path, device=planned_device, context=900)
    for prompt, tokens in zip(
        PROMPTS, generator.generate_tokens(PROMPTS, max_tokens=780), strict=True
    ):
        assert tokens[760:] == greedy(model, prompt + tokens[:760], 20)


def test_saving_spares_other_files(tmp_path):
    onnx.save(decoder(GROWN), tmp_path / "model.onnx")
    (tmp_path / "config.json").write_text("{}")
    generator = burnish.Generator(tmp_path, device="cpu", context=8)
    generator.save(tmp_path / "saved")
    generator.save(tmp_path / "saved")
    saved = burnish.Generator(tmp_path / "saved", device="cpu")
    assert saved.generate_tokens(PROMPTS) == generator.generate_tokens(PROMPTS)
    with pytest.raises(burnish.Error, match="has 8 tokens, but the model takes at most 8"):
        saved.generate_tokens([[1] * 8])
    with pytest.raises(burnish.Error, match="2 beams need as many rows"):
        saved.generate_tokens(PROMPTS, beams=2)
    (tmp_path / "saved" / "config.json").write_text('{"mine": 1}')
    with pytest.raises(burnish.Error, match=r"config\.json is not this model's"):
        generator.save(tmp_path / "saved")


def test_beams_agree_across_the_forms(planned_device, tmp_path):
    found = []
    for name, model in {
        "a": decoder(GROWN),
        "b": decoder(GROUPED, wq=weights()["wq"] * 4),
    }.items():
        onnx.save(model, tmp_path / f"{name}.onnx")
        generator = burnish.Generator(tmp_path / f"{name}.onnx", device=planned_device, context=64)
        found.append(generator.generate_tokens(PROMPTS, max_tokens=10, beams=4))
    assert found[0] == found[1] != generator.generate_tokens(PROMPTS, max_tokens=10)


def test_a_merged_decoder_matches(planned_device, tmp_path):
    inputs = ", float[b,n,16] encoder_hidden_states, bool[1] use_cache_branch"
    inputs += ', float[b,1,m,16] "past_key_values.0.encoder.key"'
    model = decoder(GROWN, CROSSED, inputs, ', float[b,1,m,16] "present.0.encoder.key"')
    table = weights()["table"] * 4
    graph = "g (int64[b,n] input_ids) => (float[b,n,16] last_hidden_state)"
    encoder = model_from_text(
        f"{graph} {{ last_hidden_state = Gather(t, input_ids) }}", {"t": table}
    )
    onnx.save(model, tmp_path / "decoder_model_merged.onnx")
    onnx.save(encoder, tmp_path / "encoder_model.onnx")
    config = {
        "is_encoder_decoder": True,
        "decoder_start_token_id": 2,
        "max_position_embeddings": 64,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    first = {
        "use_cache_branch": np.array([False]),
        "past_key_values.0.encoder.key": np.zeros((1, 1, 0, WIDTH), np.float32),
    }
    expected = [
        greedy(model, [2], 8, encoder_hidden_states=table[None, p], **first) for p in PROMPTS
    ]
    generator = burnish.Generator(tmp_path, device=planned_device)
    assert generator.generate_tokens(PROMPTS, max_tokens=8) == expected
    assert len(set(map(str, expected))) == len(PROMPTS)


def test_genais_config_gives_the_defaults(tmp_path):
    model = decoder(GROUPED)
    expected = greedy(model, PROMPTS[0], 6)
    for cache in model.graph.input[3:]:
        cache.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    onnx.save(model, tmp_path / "named.onnx")
    described = {"filename": "named.onnx", "head_size": WIDTH}
    config = {
        "model": {"context_length": 40, "eos_token_id": [expected[5]], "decoder": described},
        "search": {"do_sample": False, "max_length": 40, "top_k": 1, "temperature": 1.0},
    }
    (tmp_path / "genai_config.json").write_text(json.dumps(config))
    generator = burnish.Generator(tmp_path, device="cpu")
    assert generator.generate_tokens(PROMPTS[:1]) == [expected[: expected.index(expected[5]) + 1]]
    with pytest.raises(burnish.Error, match="at most 40"):
        generator.generate_tokens([[1] * 40])


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("genai_config.json", {"model": {"type": "phi3", "context_length": 131_072}}),
        (
            "config.json",
            {
                "max_position_embeddings": 131_072,
                "original_max_position_embeddings": 4096,
                "rope_scaling": {"type": "longrope"},
            },
        ),
    ],
)
def test_the_context_ends_where_rotary_tables_change(name, config, tmp_path):
    onnx.save(decoder(GROUPED), tmp_path / "model.onnx")
    (tmp_path / name).write_text(json.dumps(config))
    with pytest.raises(burnish.Error, match="at most 4096"):
        burnish.Generator(tmp_path, device="cpu").generate_tokens([[1] * 5000])


def test_a_step_that_overflows_fp16_is_repeated(rounding_device, tmp_path):
    """The values of position 9 are too large, and only a step that was queued meets them."""
    large = weights()["places_table"]
    large[9] = 60_000
    ending = "a = Gather(large, position_ids) c = MatMul(a, wk) d = MatMul(c, wv) z = Tanh(d)"
    model = decoder(GROWN, ending, large=large)
    onnx.save(model, tmp_path / "model.onnx")
    generator = burnish.Generator(tmp_path, device=rounding_device, precision="fp16", context=64)
    assert generator.generate_tokens(PROMPTS[:1], max_tokens=8) == [greedy(model, PROMPTS[0], 8)]
    assert generator.engine.overflowed_nodes


@pytest.mark.parametrize("settings", [{}, {"temperature": 1}, {"top_k": 3}, {"beams": 2}], ids=str)
def test_scores_that_are_not_numbers_are_an_error(settings, planned_device, tmp_path):
    head = weights()["head"]
    head[0, 9] = np.nan
    onnx.save(decoder(GROWN, head=head), tmp_path / "model.onnx")
    generator = burnish.Generator(tmp_path, device=planned_device, context=64)
    with pytest.raises(burnish.Error, match=r"the score -?nan"):
        generator.generate_tokens(PROMPTS, **settings)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(float[b,4] image) => (float[b,4] y) { y = Relu(image) }", "input, 'image'"),
        (
            "(int64[b,s] input_ids) => (float[b,s,50] logits) { x = Gather(table, input_ids)"
            " logits = MatMul(x, head) }",
            "no inputs 'past_key_values",
        ),
    ],
)
def test_other_models_are_refused(graph, message, tmp_path):
    onnx.save(model_from_text(f"g {graph}", weights()), tmp_path / "model.onnx")
    with pytest.raises(burnish.Error, match=message):
        burnish.Generator(tmp_path, device="cpu").generate_tokens(PROMPTS)
