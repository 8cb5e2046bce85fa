"""A decoder of one layer, in the forms that Optimum and onnxruntime-genai export."""

import numpy as np
import onnxruntime

from support import model_from_text

VOCABULARY, WIDTH = 50, 16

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
GROWN = f"""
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
GROUPED = f"""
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
CROSSED = """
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
        "places_table": (900, WIDTH),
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
