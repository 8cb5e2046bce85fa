"""Mixtures of experts as transformers exports them: each token gathers its expert's matrix."""

import numpy as np
import pytest

import burnish
from support import check_against_onnxruntime, model_from_text

# x is [tokens, 32] and i is [tokens].
FORMS = {
    "matrix first": "m = Gather(w, i) c = Unsqueeze(x, last) y = MatMul(m, c)",
    "row first": "m = Gather(w, i) r = Unsqueeze(x, one) y = MatMul(r, m)",
    "transposed": """k = Unsqueeze(i, last) m = GatherND(w, k) t = Transpose <perm = [0, 2, 1]> (m)
        r = Unsqueeze(x, one) y = MatMul(r, t)""",
    "two for each token": """k = Unsqueeze(i, last) j = Mul(k, signs) m = Gather(w, j)
        c = Unsqueeze(x, around) y = MatMul(m, c)""",
}
NUMBERS = {"last": [-1], "one": [1], "signs": [1, -1], "around": [1, 3]}


def experts(rng, form, width=32):
    shape = (5, 32, width) if form == "row first" else (5, width, 32)
    weights = {name: np.array(numbers) for name, numbers in NUMBERS.items()}
    weights["w"] = rng.standard_normal(shape, np.float32)
    return model_from_text(f"g (float[n,32] x, int64[n] i) => (y) {{ {FORMS[form]} }}", weights)


def tokens(rng, count, choices=range(5)):
    return {"x": rng.standard_normal((count, 32), np.float32), "i": rng.choice(choices, count)}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("fp16", "rel_l2"), [(False, 1e-5), (True, 2e-3)])
def test_tokens_may_choose_in_any_way(flow_device, rng, form, fp16, rel_l2):
    feeds = [tokens(rng, count) for count in (1, 7, 200)]
    feeds += [tokens(rng, 60, choices) for choices in ([3], [0] * 9 + [1, 2, 3, 4], [-4, -1, 2])]
    model = experts(rng, form, width=24)
    check_against_onnxruntime(model, flow_device, *feeds, rel_l2=rel_l2, fp16=fp16)


@pytest.mark.parametrize("form", FORMS)
def test_no_token_gets_a_copy_of_its_matrix(rng, form):
    shapes = {"x": (4000, 32), "i": (4000,)}
    engine = burnish.build(experts(rng, form), device="cpu", shapes=shapes)
    assert engine.arena_bytes < 4000 * 32 * 32 * 4 / 2


def test_a_nan_stays_with_its_token(flow_device, rng):
    feed = tokens(rng, 33)
    feed["x"][0, 0] = np.nan
    y = burnish.build(experts(rng, "row first"), device=flow_device).run(feed)["y"]
    assert np.isnan(y[0]).all()
    assert np.isfinite(y[1:]).all()


def test_no_tokens_run_but_an_unknown_expert_fails(flow_device, rng):
    engine = burnish.build(experts(rng, "row first"), device=flow_device)
    assert engine.run(tokens(rng, 0))["y"].shape == (0, 1, 32)
    with pytest.raises(burnish.Error, match="out of range"):
        engine.run(tokens(rng, 40, [1, 5]))
