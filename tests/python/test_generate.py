"""Generating from checkpoints gives the tokens that transformers does."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest

import burnish
from language_models import (
    CONTEXT,
    DECODERS,
    ENCODER_DECODERS,
    END,
    VOCABULARY,
    expected_tokens,
    model_of,
    transformers,
)
from support import run_tool

PROMPTS = [[40, 7, 199, 23, 88, 5, 61, 142, 9], [17], [3, 250, 77, 31]]


@pytest.fixture
def generator_with(checkpoint, tmp_path):
    """Makes a family's generator, from its export, with these in generation_config.json."""

    def make(family, **entries):
        folder = tmp_path / "saved"
        if not folder.exists():
            burnish.Generator(checkpoint(family), device="cpu").save(folder, beams=3)
        path = checkpoint(family) / "generation_config.json"
        (folder / path.name).write_text(json.dumps(json.loads(path.read_text()) | entries))
        return burnish.Generator(folder, device="cpu")

    return make


@pytest.mark.parametrize("family", [*DECODERS, *ENCODER_DECODERS])
def test_each_family_matches_alone_in_a_batch_and_with_beams(family, checkpoint, planned_device):
    generator = burnish.Generator(checkpoint(family), device=planned_device)
    greedy = [expected_tokens(family, prompt, max_new_tokens=16) for prompt in PROMPTS]
    assert len({token for tokens in greedy for token in tokens}) > 8
    assert generator.generate_tokens(PROMPTS[:1], max_tokens=16) == greedy[:1]
    searched = [expected_tokens(family, each, max_new_tokens=8, num_beams=3) for each in PROMPTS]
    assert generator.generate_tokens(PROMPTS, max_tokens=8, beams=3) == searched
    assert generator.generate_tokens(PROMPTS, max_tokens=16) == greedy


@pytest.mark.parametrize(
    "how", [{}, {"language": "de", "task": "translate"}, {"beams": 2}], ids=str
)
def test_speech_matches(how, checkpoint, planned_device, rng):
    folder, samples = checkpoint("whisper"), rng.normal(0, 0.1, 12_000).astype(np.float32)
    extractor = transformers().AutoFeatureExtractor.from_pretrained(folder)
    features = extractor(samples, sampling_rate=16_000, return_tensors="pt").input_features
    theirs = {"num_beams" if name == "beams" else name: value for name, value in how.items()}
    tokens = model_of("whisper").generate(features, max_new_tokens=12, **theirs)[0]
    expected = transformers().AutoTokenizer.from_pretrained(folder).decode(tokens, True)
    assert len(set(expected)) > 2
    generator = burnish.Generator(folder, device=planned_device)
    assert generator.generate(audio=samples, max_tokens=12, **how) == expected


def test_penalties_see_each_token_though_a_gpu_runs_ahead(checkpoint, flow_device):
    generator = burnish.Generator(checkpoint("llama"), device=flow_device)
    rules = {"repetition_penalty": 1.3}
    expected = [expected_tokens("llama", each, max_new_tokens=12, **rules) for each in PROMPTS]
    assert generator.generate_tokens(PROMPTS, max_tokens=12, **rules) == expected


def shortfall_of_choices(generator, family):
    """The most by which a token's exact logit is under the best, in standard deviations."""
    import torch

    [tokens] = generator.generate_tokens(PROMPTS[:1], max_tokens=24, end_tokens=[])
    model, prompt = model_of(family), PROMPTS[0]
    with torch.no_grad():
        if family in DECODERS:
            logits = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        else:
            logits = model(torch.tensor([prompt]), labels=torch.tensor([tokens])).logits[0]
    behind = logits.max(dim=1).values - logits[range(len(tokens)), tokens]
    return behind.max() / logits.std()


@pytest.mark.parametrize(("family", "precision"), [("llama", "bf16"), ("bart", "fp16")])
def test_16_bits_choose_nearly_the_best(family, precision, checkpoint, rounding_device):
    generator = burnish.Generator(checkpoint(family), device=rounding_device, precision=precision)
    assert shortfall_of_choices(generator, family) < (0.02 if precision == "fp16" else 0.2)
    if rounding_device != "reference":
        caches = [each for each in generator.engine.inputs if each.name.startswith("past")]
        assert {each.type for each in caches} == {precision.replace("fp", "f")}


def test_weights_are_quantized_on_request(checkpoint, tmp_path):
    generator = burnish.Generator(checkpoint("llama"), device="cpu", quantize=8)
    assert shortfall_of_choices(generator, "llama") < 0.2
    generator.save(tmp_path)
    assert "--weightBits=8" in run_tool("inspect", tmp_path / "model.engine").stdout


def settings_that_change_the_text(plain):
    """`plain` are the tokens that the model gives without them."""
    ends = {"eos_token_id": [plain[3], END]}
    return [
        {"repetition_penalty": 0.6},
        {"encoder_repetition_penalty": 3.0},
        {"repetition_penalty": 0.2, "no_repeat_ngram_size": 2},
        {"encoder_repetition_penalty": 9.0, "encoder_no_repeat_ngram_size": 2},
        {"bad_words_ids": [plain[1:3], [END]]},
        {"sequence_bias": [[[plain[2], 11], 50.0]]},
        {"suppress_tokens": plain[4:6]},
        {"begin_suppress_tokens": plain[:1]},
        {"forced_eos_token_id": END},
        {"max_new_tokens": None, "max_length": 11},
        ends,
        ends | {"min_new_tokens": 6},
        ends | {"min_length": 13},
        *(
            {"num_beams": 3, "eos_token_id": plain[2:9]} | each
            for each in (
                {"length_penalty": 2.0},
                {"length_penalty": 2.0, "early_stopping": True},
                {"length_penalty": 2.0, "early_stopping": "never"},
                {"length_penalty": -1.0},
                {"renormalize_logits": True, "repetition_penalty": 2.0},
                {"forced_bos_token_id": 5, "forced_eos_token_id": END, "no_repeat_ngram_size": 2},
            )
        ),
    ]


@pytest.mark.parametrize("family", ["llama", "bart"])
def test_the_generation_config_is_honoured(family, generator_with):
    plain = expected_tokens(family, PROMPTS[0], max_new_tokens=12)
    outcomes = set()
    for entries in settings_that_change_the_text(plain):
        entries = {"max_new_tokens": 12} | entries
        expected = [expected_tokens(family, prompt, **entries) for prompt in PROMPTS]
        generator = generator_with(family, **entries)
        assert generator.generate_tokens(PROMPTS) == expected, entries
        outcomes.add(str(expected))
    assert len(outcomes) > 14


@pytest.mark.parametrize(
    "entries",
    [
        {"guidance_scale": 2.0},
        {"penalty_alpha": 0.6, "top_k": 4},
        {"num_beam_groups": 2},
        {"exponential_decay_length_penalty": [2, 1.5]},
        {"typical_p": 0.5, "do_sample": True},
    ],
    ids=lambda entries: next(iter(entries)),
)
def test_other_settings_are_refused_by_name(entries, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("llama"), tmp_path / "copy")
    (folder / "generation_config.json").write_text(json.dumps(entries))
    with pytest.raises(burnish.Error, match=next(iter(entries))):
        burnish.Generator(folder).generate_tokens(PROMPTS)


def test_a_call_overrides_how_the_model_searches(generator_with):
    greedy = [expected_tokens("llama", PROMPTS[0], max_new_tokens=8)]
    searched = [expected_tokens("llama", PROMPTS[0], max_new_tokens=8, num_beams=3)]
    sampling = generator_with("llama", do_sample=True, temperature=3.0, max_new_tokens=8)
    assert sampling.generate_tokens(PROMPTS[:1], seed=0) != greedy
    assert sampling.generate_tokens(PROMPTS[:1], temperature=0) == greedy
    assert sampling.generate_tokens(PROMPTS[:1], beams=3) == searched != greedy
    searching = generator_with("llama", num_beams=3, max_new_tokens=8)
    assert searching.generate_tokens(PROMPTS[:1], temperature=0) == searched
    assert searching.generate_tokens(PROMPTS[:1], top_k=1) == greedy


def test_seeded_sampling_repeats(checkpoint, planned_device):
    generator = burnish.Generator(checkpoint("llama"), device=planned_device)

    def sample(prompts, seed):
        return generator.generate_tokens(prompts, max_tokens=12, temperature=1.5, seed=seed)

    twice = [PROMPTS[0]] * 2
    first = sample(twice, 7)
    assert first[0] != first[1]
    assert sample(twice, 7) == first != sample(twice, 8)
    assert sample(twice[:1], 7) == first[:1]
    assert sample(twice, None) != sample(twice, None)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.7},
        {"temperature": 2.0, "top_k": 5},
        {"temperature": 2.0, "top_p": 0.6},
        {"temperature": 1.5, "top_k": 20, "top_p": 0.8},
        {"temperature": 2.0, "min_p": 0.05},
    ],
    ids=str,
)
def test_frequencies_match_the_distribution(settings, checkpoint, planned_device):
    import torch

    library, draws = transformers(), 1600
    warpers = {
        "temperature": library.TemperatureLogitsWarper,
        "top_k": library.TopKLogitsWarper,
        "top_p": library.TopPLogitsWarper,
        "min_p": library.MinPLogitsWarper,
    }
    with torch.no_grad():
        scores = model_of("gpt2")(torch.tensor(PROMPTS[1:2])).logits[:, -1]
    for name, value in settings.items():
        scores = warpers[name](value)(None, scores)
    expected = scores.softmax(-1)[0].double().numpy() * draws

    generator = burnish.Generator(checkpoint("gpt2"), device=planned_device)
    drawn = generator.generate_tokens(PROMPTS[1:2] * draws, max_tokens=1, seed=1, **settings)
    counts = Counter(token for [token] in drawn)
    seen = np.array([counts[token] for token in range(VOCABULARY)])
    assert not seen[expected == 0].any()
    # Pearson's test, with the rare tokens as one class. The bound is four standard deviations.
    common = expected >= 10
    assert common.sum() > 3
    assert seen[common].all()
    classes = [*zip(seen[common], expected[common], strict=True)]
    classes.append((seen[~common].sum(), max(expected[~common].sum(), 1e-9)))
    statistic = sum((count - mean) ** 2 / mean for count, mean in classes)
    assert statistic < len(classes) + 4 * np.sqrt(2 * len(classes))


def test_a_conversation_keeps_its_cache_as_that_grows(checkpoint, planned_device, rng):
    generator = burnish.Generator(checkpoint("llama"), device=planned_device)
    text = rng.integers(0, 256, 240).tolist()
    reused = []
    for turn in ([], [4, 5, 6], [9] * 20):
        text += turn
        [answer] = generator.generate_tokens([text], max_tokens=6, end_tokens=[])
        assert answer == expected_tokens("llama", text, max_new_tokens=6, eos_token_id=None)
        reused.append(generator.report.reused_tokens)
        text += answer
    assert reused == [0, 245, 254]
    edited = [*text[:100], 1, 2]
    assert generator.generate_tokens([edited], max_tokens=4) == [
        expected_tokens("llama", edited, max_new_tokens=4)
    ]
    assert generator.report.reused_tokens == 100
    generator.forget()
    generator.generate_tokens([edited], max_tokens=1)
    assert generator.report.reused_tokens == 0


def test_a_text_ends_when_the_context_is_full(checkpoint, planned_device):
    generator = burnish.Generator(checkpoint("gpt2"), device=planned_device)
    prompts = [[5] * (CONTEXT - 3), PROMPTS[0]]
    got = generator.generate_tokens(prompts, max_tokens=10)
    assert got[0] == expected_tokens("gpt2", prompts[0], max_new_tokens=3)
    assert got[1] == expected_tokens("gpt2", prompts[1], max_new_tokens=10)
    assert generator.report.ends == ["context_full", "limit"]


@pytest.mark.parametrize(
    ("family", "prompt", "settings", "message"),
    [
        ("gpt2", [1] * CONTEXT, {}, f"has {CONTEXT} tokens, but the model takes at most {CONTEXT}"),
        ("bart", [1] * 65, {}, "has 65 tokens, but the encoder takes at most 64"),
        ("gpt2", [VOCABULARY], {}, "token 264, which is not in the model's vocabulary"),
        ("gpt2", [-1], {}, "token -1"),
        ("gpt2", ["a"], {}, "no list of tokens"),
        ("gpt2", [1], {"temperature": -1}, "temperature is -1"),
        ("gpt2", [1], {"top_p": 1.5}, "top_p is 1.5"),
        ("gpt2", [1], {"max_tokens": 2.5}, "max_tokens cannot be 2.5"),
        ("gpt2", [1], {"beams": 2, "temperature": 1}, "2 beams cannot be sampled"),
        ("gpt2", [1], {"beam": 2}, "there is no setting 'beam'"),
        ("whisper", [1], {}, "transcribes speech"),
    ],
)
def test_bad_requests_are_refused(family, prompt, settings, message, checkpoint):
    generator = burnish.Generator(checkpoint(family), device="reference")
    with pytest.raises(burnish.Error, match=message):
        generator.generate_tokens([prompt], **settings)
