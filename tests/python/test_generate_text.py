"""Text, streams and `burnish generate`."""

import json
import shutil
import signal
import subprocess
import wave

import numpy as np
import pytest

import burnish
from burnish._generate import export_cache, files
from burnish._generate.text import TextStream, Tokenizer
from language_models import expected_tokens, model_of, transformers
from support import TOOL, run_tool


def expected_text(folder, prompt, **settings):
    tokenizer = transformers().AutoTokenizer.from_pretrained(folder)
    tokens = expected_tokens(folder.name, tokenizer.encode(prompt), **settings)
    return tokenizer.decode(tokens, skip_special_tokens=True)


def pieces_of(tokenizer, text, stops=(), before=""):
    context = tokenizer.encode(before)
    tokens = tokenizer.encode(before + text)[len(context) :]
    stream, pieces = TextStream(tokenizer, context, stops), []
    for count, token in enumerate(tokens, 1):
        pieces.append(stream.add([token], is_last=count == len(tokens)))
        if stream.has_stopped:
            break
    return [piece for piece in pieces if piece]


def test_a_piece_never_splits_a_character(checkpoint):
    tokenizer = Tokenizer(checkpoint("llama"))
    assert pieces_of(tokenizer, "né 日本🙂!", before="ü") == list("né 日本🙂!")


def test_what_may_start_a_stop_string_is_held_back(checkpoint):
    tokenizer = Tokenizer(checkpoint("llama"))
    assert pieces_of(tokenizer, "aababcd", ["abc", "cd"]) == ["a", "ab"]
    assert pieces_of(tokenizer, "xab", ["abc"]) == ["x", "ab"]


@pytest.mark.parametrize("tidies", [False, True])
def test_spaces_that_depend_on_other_tokens_are_right(tidies, tmp_path):
    library = transformers()
    from tokenizers import Tokenizer as Words, decoders, models, pre_tokenizers

    words = ["?", "▁it", "▁'", "s", "▁a", "▁,", "▁b", "▁."]
    backend = Words(models.Unigram([(word, -1.0) for word in words], 0))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    library.PreTrainedTokenizerFast(
        tokenizer_object=backend, clean_up_tokenization_spaces=tidies
    ).save_pretrained(tmp_path)
    text = "".join(pieces_of(Tokenizer(tmp_path), " it 's a , b a b .", before="a"))
    assert text == (" it's a, b a b." if tidies else " it 's a , b a b .")


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_text_matches_whole_streamed_and_stopped(family, checkpoint, planned_device):
    folder, prompts = checkpoint(family), ["Grüße aus", "A"]
    expected = [expected_text(folder, prompt, max_new_tokens=40) for prompt in prompts]
    generator = burnish.Generator(folder, device=planned_device)
    assert generator.generate(prompts, max_tokens=40) == expected
    pieces = list(generator.stream(prompts[0], max_tokens=40))
    assert len(pieces) > 3
    assert "".join(pieces) == expected[0]
    stop = expected[0][7:9]
    stopped = [text.partition(stop)[0] for text in expected]
    assert generator.generate(prompts, max_tokens=40, stop=["never", stop]) == stopped
    assert generator.report.ends[0] == "stop"


def test_a_stop_string_ends_a_beam(checkpoint):
    generator = burnish.Generator(checkpoint("llama"), device="cpu")
    search = {"beams": 2, "max_tokens": 30, "length_penalty": 0}
    whole = generator.generate("Hi", **search)
    stop = next(letter for letter in whole[2:] if letter.isascii())
    assert stop not in generator.generate("Hi", stop=stop, **search)
    assert generator.report.ends == ["stop"]
    assert generator.report.new_tokens < 30


def test_a_stream_that_was_overtaken_says_so(checkpoint, planned_device):
    folder = checkpoint("llama")
    generator = burnish.Generator(folder, device=planned_device)
    stream = generator.stream("One", max_tokens=40)
    next(stream)
    assert generator.generate("Ones", max_tokens=9) == expected_text(
        folder, "Ones", max_new_tokens=9
    )
    with pytest.raises(burnish.Error, match="used for something else"):
        list(stream)


def test_the_tool_prints_only_the_new_text(checkpoint):
    folder, prompt = checkpoint("gpt2"), "~/as it is "
    flags = ["--max-tokens=12", "--temperature=0", "--device=cpu"]
    done = run_tool("generate", folder, f"--prompt={prompt}", *flags, encoding="utf-8")
    expected = expected_text(folder, prompt, max_new_tokens=12)
    assert done.stdout == expected.replace("\r", "\n") + "\n"
    assert "12 new tokens" in done.stderr


def test_a_chat_applies_the_template(checkpoint):
    folder = checkpoint("llama")
    generator = burnish.Generator(folder, device="cpu")
    expected = expected_text(folder, "<user>Hi\n<assistant>", max_new_tokens=9)
    assert generator.generate("Hi", chat=True, max_tokens=9) == expected
    messages = [{"role": "user", "content": "Hi"}]
    assert generator.generate([messages, messages], max_tokens=9) == [expected] * 2


def test_the_tool_converses_until_it_is_interrupted(checkpoint):
    command = [TOOL, "generate", checkpoint("llama"), "--chat", "--max-tokens=4", "--device=cpu"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        command, **pipes, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as tool:
        tool.stdin.write(b"Hello\nAgain\n")
        tool.stdin.flush()
        assert any(b"cached)" in line for line in tool.stderr)
        tool.send_signal(signal.SIGINT)
        assert tool.stderr.read() == b"error: interrupted\n"
        assert tool.wait() == 1


def test_audio_files_are_mixed_resampled_and_cut(checkpoint, tmp_path):
    soxr = pytest.importorskip("soxr")
    time = np.arange(12_000) / 8000
    tone = (8000 * np.sin(time**2 * 2000)).astype(np.int16)
    tone[7190:7260] = 0
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(np.stack([2 * tone, 0 * tone], axis=1).tobytes())
    generator = burnish.Generator(checkpoint("whisper"), device="cpu")
    settings = {"language": "english", "max_tokens": 6}
    text = generator.generate(audio=tmp_path / "a.wav", **settings)
    assert len(generator.report.ends) == 2
    samples = soxr.resample(tone.astype(np.float32) / 32768, 8000, 16_000)
    assert text == generator.generate(audio=samples, **settings)
    (tmp_path / "b.wav").write_text("not audio")
    with pytest.raises(burnish.Error, match="cannot be read as audio"):
        generator.generate(audio=tmp_path / "b.wav")
    with pytest.raises(burnish.Error, match="no language 'fr'"):
        generator.generate(audio=samples, language="fr")


@pytest.fixture
def copy(checkpoint, tmp_path, monkeypatch):
    folder = shutil.copytree(checkpoint("llama"), tmp_path / "llama")
    monkeypatch.setenv("BURNISH_CACHE_DIR", str(tmp_path / "cache"))
    return folder


def edit_config(folder, **entries):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def test_a_missing_tokenizer_is_named(copy):
    (copy / "tokenizer.json").unlink()
    with pytest.raises(burnish.Error, match="has no tokenizer"):
        burnish.Generator(copy).generate("Hi")


def test_an_unknown_architecture_is_refused_and_its_code_is_not_run(copy):
    (copy / "own.py").write_text(f"open({str(copy / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit_config(copy, model_type="novel", auto_map=classes)
    with pytest.raises(burnish.Error, match="the architecture 'novel' is unknown"):
        burnish.Generator(copy).generate("Hi")
    assert not (copy / "ran").exists()


def test_weights_that_are_missing_are_not_made_up(copy):
    edit_config(copy, num_hidden_layers=3)
    with pytest.raises(burnish.Error, match=r"lacks 'model\.layers\.2"):
        burnish.Generator(copy).generate("Hi")


def test_a_checkpoint_is_exported_again_only_when_it_changes(copy, monkeypatch):
    from burnish._generate import export

    exports = []
    monkeypatch.setattr(export, "export", lambda _, to: exports.append((to / "model.onnx").touch()))
    cache = export_cache.folder_for(copy)
    first = export_cache.exported_decoder(copy, cache)
    assert export_cache.exported_decoder(copy, cache) == first
    model_of("llama").save_pretrained(copy)
    assert export_cache.exported_decoder(copy, cache).is_file()
    assert len(exports) == 2
    assert not first.exists()


def test_only_one_form_of_the_weights_is_downloaded(tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    offered = ["config.json", "model.safetensors", "pytorch_model.bin", "own.py", "model.engine"]
    offered += ["onnx/model.onnx", "onnx/config.json"]

    def download(name, **patterns):
        assert name == "maker/model"
        for each in hub.utils.filter_repo_objects(offered, **patterns):
            (tmp_path / each).touch()
        return tmp_path

    monkeypatch.setattr(hub, "snapshot_download", download)
    assert files.find_model("maker/model") == files.ModelFiles(tmp_path, None)
    assert {path.name for path in tmp_path.iterdir()} == {"config.json", "model.safetensors"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["./nowhere", "--prompt=a"], "there is no file or folder './nowhere'"),
        ([".", "--prompt=a"], "holds no model that generates text"),
        (["."], "give --prompt"),
        ([".", "--prompt=a", "--quantize=3"], "cannot be quantized to 3 bits"),
        ([".", "--prompt=a", "--top-k=many"], "--top-k"),
    ],
)
def test_the_tool_explains_bad_arguments(flags, message, tmp_path):
    done = run_tool("generate", *flags, status=1, cwd=tmp_path)
    assert done.stdout == ""
    assert done.stderr.startswith("error: ")
    assert message in done.stderr
