"""Decoders in the forms that Optimum and onnxruntime-genai export, against onnxruntime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import burnish
from support import model_from_text

VOCABULARY, WIDTH = 50, 16
PROMPTS = [[4, 7, 19, 23, 8, 5], [17], [3, 25, 31]]

_CACHES = "float[b,1,past,16] {0}, float[b,1,past,16] {1}"
_PAST = ('"past_key_values.0.key"', '"past_key_values.0.value"')
_PRESENT = ('"present.0.key"', '"present.0.value"')
_INPUTS = "int64[b,s] input_ids, int64[b,total] attention_mask, int64[b,s] position_ids"
_INPUTS += ", " + _CACHES.format(*_PAST)
_OUTPUTS = "float[b,s,50] logits, " + _CACHES.format(*_PRESENT).replace("past,", "total,")
_PROJECT = """
    words = Gather(table, input_ids)
    places = Gather(places_table, position_ids)
    x = Add(words, places)
    q = MatMul(x, wq)
    k = MatMul(x, wk)
    v = MatMul(x, wv)
"""
_GROWN = f"""
    q4 = Unsqueeze(q, one)
    k4 = Unsqueeze(k, one)
    v4 = Unsqueeze(v, one)
    {_PRESENT[0]} = Concat<axis=2>({_PAST[0]}, k4)
    {_PRESENT[1]} = Concat<axis=2>({_PAST[1]}, v4)
    keys = Transpose<perm=[0,1,3,2]>({_PRESENT[0]})
    scores = MatMul(q4, keys)
    before = Shape<start=2, end=3>({_PAST[0]})
    square = Shape<start=2>(scores)
    ones = ConstantOfShape<value=int64[1] {{1}}>(square)
    diagonal = Squeeze(before)
    causal = Trilu<upper=0>(ones, diagonal)
    given = Unsqueeze(attention_mask, one_two)
    both = Mul(causal, given)
    visible = Cast<to=9>(both)
    masked = Where(visible, scores, lowest)
    weights = Softmax(masked)
    mixed = MatMul(weights, {_PRESENT[1]})
    y = Squeeze(mixed, one)
"""
_GROUPED = f"""
    counts = ReduceSum(attention_mask, one)
    last = Sub(counts, one)
    lengths = Cast<to=6>(last)
    width = Shape<start=1>(attention_mask)
    scalar = Squeeze(width)
    longest = Cast<to=6>(scalar)
    y, {_PRESENT[0]}, {_PRESENT[1]} = com.microsoft.GroupQueryAttention<
        num_heads=1, kv_num_heads=1>(q, k, v, {_PAST[0]}, {_PAST[1]}, lengths, longest)
"""
# As in Optimum's merged decoders, the first run computes what later ones are given.
_CROSSED = """
    crossed, "present.0.encoder.key" = If(use_cache_branch) <
        then_branch = later () => (float[b,1,n,16] given_keys, float[0,1,1,16] nothing) {
            given_keys = Identity("past_key_values.0.encoder.key")
            nothing = Identity(empty)
        },
        else_branch = first () => (float[b,1,n,16] new_keys, float[b,1,n,16] kept) {
            new_keys = Unsqueeze(encoder_hidden_states, one)
            kept = Identity(new_keys)
        }>
    summary = ReduceMean<keepdims=0>(crossed, two)
    z = Add(y, summary)
"""


def weights():
    rng = np.random.default_rng(0)
    shapes = {
        "table": (VOCABULARY, WIDTH),
        "places_table": (600, WIDTH),
        "head": (WIDTH, VOCABULARY),
    }
    shapes |= dict.fromkeys(("wq", "wk", "wv"), (WIDTH, WIDTH))
    return {
        name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()
    } | {
        "one": np.int64([1]),
        "two": np.int64([2]),
        "one_two": np.int64([1, 2]),
        "lowest": np.finfo(np.float32).min,
        "empty": np.zeros((0, 1, 1, WIDTH), np.float32),
    }


def decoder(attention, ending="z = Identity(y)", inputs="", outputs="", **changed):
    body = f"{_PROJECT} {attention} {ending} total = Add(z, x) logits = MatMul(total, head)"
    graph = f"g ({_INPUTS}{inputs}) => ({_OUTPUTS}{outputs}) {{ {body} }}"
    model = model_from_text(graph, weights() | changed)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def greedy(model, prompt, count, **more):
    """With no cache: each run reads the whole text."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    past = {name.strip('"'): np.zeros((1, 1, 0, WIDTH), np.float32) for name in _PAST}
    text = list(prompt)
    for _ in range(count):
        ids = np.int64([text])
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), **past, **more}
        [logits] = session.run(["logits"], feed | {"position_ids": np.arange(len(text))[None]})
        text.append(int(logits[0, -1].argmax()))
    return text[len(prompt) :]


@pytest.mark.parametrize("form", ["optimum", "genai", "engine"])
def test_exported_decoders_match(form, planned_device, tmp_path, rng):
    model = decoder(_GROUPED if form == "genai" else _GROWN)
    if form == "engine":
        burnish.build(model, device=planned_device, tf32=False).save(tmp_path / "any.engine")
    else:
        onnx.save(model, tmp_path / "model.onnx")
    path = tmp_path / "any.engine" if form == "engine" else tmp_path
    generator = burnish.Generator(path, device=planned_device, context=600)
    expected = [greedy(model, prompt, 10) for prompt in PROMPTS]
    assert generator.generate_tokens(PROMPTS, max_tokens=10) == expected
    generator.generate_tokens(PROMPTS[:1], max_tokens=10)
    # It is read in two parts, after what the cache holds.
    longer = PROMPTS[0] + expected[0][:4] + rng.integers(0, VOCABULARY, 530).tolist()
    assert generator.generate_tokens([longer], max_tokens=3) == [greedy(model, longer, 3)]
    assert generator.report.reused_tokens >= 10


def test_beams_agree_across_the_forms(planned_device, tmp_path):
    found = []
    for name, model in {
        "a": decoder(_GROWN),
        "b": decoder(_GROUPED, wq=weights()["wq"] * 4),
    }.items():
        onnx.save(model, tmp_path / f"{name}.onnx")
        generator = burnish.Generator(tmp_path / f"{name}.onnx", device=planned_device, context=64)
        found.append(generator.generate_tokens(PROMPTS, max_tokens=10, beams=4))
    assert found[0] == found[1] != generator.generate_tokens(PROMPTS, max_tokens=10)


def test_a_merged_decoder_matches(planned_device, tmp_path):
    inputs = ", float[b,n,16] encoder_hidden_states, bool[1] use_cache_branch"
    inputs += ', float[b,1,m,16] "past_key_values.0.encoder.key"'
    model = decoder(_GROWN, _CROSSED, inputs, ', float[b,1,m,16] "present.0.encoder.key"')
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
    model = decoder(_GROUPED)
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


def test_a_step_that_overflows_fp16_is_repeated(rounding_device, tmp_path):
    """The values of position 9 are too large, and only a step that was queued meets them."""
    large = weights()["places_table"]
    large[9] = 60_000
    ending = "a = Gather(large, position_ids) c = MatMul(a, wk) d = MatMul(c, wv) z = Tanh(d)"
    model = decoder(_GROWN, ending, large=large)
    onnx.save(model, tmp_path / "model.onnx")
    generator = burnish.Generator(tmp_path, device=rounding_device, precision="fp16", context=64)
    assert generator.generate_tokens(PROMPTS[:1], max_tokens=8) == [greedy(model, PROMPTS[0], 8)]
    assert generator.engine.overflowed_nodes


@pytest.mark.parametrize("settings", [{}, {"temperature": 1}, {"top_k": 3}, {"beams": 2}], ids=str)
def test_scores_that_are_not_numbers_are_an_error(settings, planned_device, tmp_path):
    head = weights()["head"]
    head[0, 9] = np.nan
    onnx.save(decoder(_GROWN, head=head), tmp_path / "model.onnx")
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
