"""trtexec's grammar."""

import os
import re

import numpy as np
import onnx
import pytest

import burnish
from support import REPOSITORY, TOOL, model_from_nodes, run_tool

ONCE = ["--warmUp=0", "--duration=0", "--iterations=1"]


@pytest.fixture
def build(lookup_path, tmp_path):
    """Builds with some flags, and returns the tool's warnings and the saved engine."""

    def with_flags(*flags, model=lookup_path):
        path = tmp_path / "built.engine"
        done = run_tool(
            f"--onnx={model}", f"--saveEngine={path}", "--device=cpu", "--buildOnly", *flags
        )
        return done.stderr, burnish.load(path, device="cpu")

    return with_flags


def shape_range(info):
    return info.min_shape, info.opt_shape, info.max_shape


@pytest.mark.parametrize("arguments", [[], ["--help"], ["-h"], ["help"], ["--nonsense", "--help"]])
def test_help(arguments):
    assert "--onnx=FILE" in run_tool(*arguments).stdout


def test_every_flag_is_documented():
    own_flags = run_tool("--help").stdout.partition("Accepted for trtexec's sake")[0]
    manual = (REPOSITORY / "docs/tool.md").read_text()
    flags = set(re.findall(r"^  (--\w+)", own_flags, re.MULTILINE))
    assert len(flags) > 40
    assert flags - set(re.findall(r"--\w+", manual)) == set()


def test_version_names_the_tool():
    assert run_tool("--version").stdout == f"burnish {burnish.__version__} at {TOOL.resolve()}\n"


@pytest.mark.parametrize(
    ("wrong", "nearest"),
    [
        ("--bf61", "--bf16"),
        ("--saveengine=a", "--saveEngine"),
        ("--min_shapes=x:1", "--minShapes"),
        ("-fp16", "--fp16"),
    ],
)
def test_unknown_flag_is_named_with_the_nearest_and_the_tool(wrong, nearest):
    done = run_tool("--onnx=m.onnx", wrong, status=1)
    assert f"unknown flag {wrong.partition('=')[0]}; the nearest is {nearest}" in done.stderr
    assert f"burnish {burnish.__version__} at {TOOL.resolve()}" in done.stderr
    assert done.stdout.splitlines()[-1].startswith("&&&& FAILED burnish")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--onnx", "m.onnx"], "write --onnx=m.onnx"),
        (["m.onnx"], "write --onnx=m.onnx"),
        (["--saveEngine=", "--fp16"], "--saveEngine needs a value"),
        (["--fp16"], "no model was given"),
        (["--fp16=half"], "'half' is neither true nor false"),
        (["--fp16="], "neither true nor false"),
        (["--fp8=false"], "cannot be turned off"),
        (["--shapes=x"], "does not start with a name"),
        (["--shapes=x:1xx2"], "'1xx2' is not a shape"),
        (["--shapes=x:1,x:2"], "given twice"),
        (["--shapes=*a*:1"], "more than one '*'"),
        (["--shapes=x:99999999999999999999"], "is not a shape"),
        (["--device=cuda"], "is not a device"),
        (["--device=-1"], "is not a device"),
        (["--iterations=1.5"], "is not a whole number"),
        (["--duration=nan"], "is not a number"),
        (["--avgRuns=0"], "is not a whole number from 1"),
        (["--percentile=101"], "from 0 to 100"),
        (["--builderOptimizationLevel=6"], "from 0 to 5"),
        (["--workspace=-1"], "is not a size"),
        (["--memPoolSize=workspace:1T"], "is not a size"),
        (["--memPoolSize=heap:1"], "no pool named 'heap'"),
        (["--inputIOFormats=fp16:dla_linear"], "is not a format"),
        (["--inputIOFormats=half:chw"], "'half' is not a type"),
        (["--onnx=m.onnx", "--stronglyTyped", "--layerPrecisions=a:fp16"], "--stronglyTyped keeps"),
        (["--runtimePlatform=WindowsAMD64"], "runs only on Linux"),
        (["--onnx=m.onnx", "--calib=c"], "--calib names no file"),
        (["--precisionConstraints=firm"], "none, prefer and obey"),
        (["--layerPrecisions=a:fp32+fp16"], "several precisions"),
        (["--useDLACore=0"], "--useDLACore is not supported: there is no DLA"),
        (["--useProfile=1"], "but the last is 0"),
        (["--profile=1", "--optShapes=x:1"], "but no profile 0"),
        (["--optShapes=x:1", "--profile=1"], "profile 1 has no shapes"),
        (["--accuracyAlgorithm=l3"], "no loss named 'l3'"),
        (["--accuracyAlgorithm=l2"], "--accuracyThreshold"),
        (["--onnx=m.onnx", "--getPlanVersionOnly"], "reads a saved engine"),
        (["--sparsity=force"], "never alters weights"),
        (["--tuningSearch=fast"], "--tuningSearch is not supported"),
        (["--"], "unknown flag"),
        ([""], "neither a flag nor a command"),
    ],
)
def test_bad_arguments(arguments, message):
    assert message in run_tool(*arguments, status=1).stderr


def test_all_bad_flags_are_listed_at_once():
    errors = run_tool("--fp61", "--safe", "--warmUp=soon", status=1).stderr
    assert all(flag in errors for flag in ("--fp61", "--safe", "--warmUp"))


@pytest.mark.parametrize(
    ("flag", "warning"),
    [
        ("--tacticSources=-CUDNN", "--tacticSources is ignored"),
        ("--best", "int8 "),
        ("--memPoolSize=dlaSRAM:1", "dlaSRAM is ignored"),
        ("--dumpOutput", "inference is skipped"),
    ],
)
def test_no_flag_is_ignored_in_silence(build, flag, warning):
    assert warning in build(flag)[0]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("--fp16=false --bf16=0 --int8=Off --noTF32=no --best=False --refit=false", ""),
        ("--fp16 --fp16=false", ""),
        ("--fp16=1 --noTF32=true", "--fp16 --noTF32"),
        ("--best --int8=false", "--fp16"),
        ("--stronglyTyped --fp16 --bf16 --int8", ""),
        ("--calib=/dev/null --fp16", "--fp16"),
        ("--fp16 --best=false --stronglyTyped=false", "--fp16"),
        ("--layerPrecisions=*:fp16", "--layerPrecisions=*:fp16 --precisionConstraints=obey"),
        ("--layerOutputTypes=*:fp16", "--layerOutputTypes=*:fp16 --precisionConstraints=obey"),
        ("--layerPrecisions=*:fp16 --precisionConstraints=none", ""),
    ],
)
def test_flags_that_give_the_same_engine(build, given, meant):
    def engine_of(flags):
        return build("--builderOptimizationLevel=0", *flags.split())[1].serialize()

    assert engine_of(given) == engine_of(meant)
    assert (engine_of(given) == engine_of("")) == (not meant)


def test_every_switch_that_is_false_is_off(lookup_path, tmp_path):
    own_flags = run_tool("--help").stdout.partition("Accepted for trtexec's sake")[0]
    switches = re.findall(r"^  (--\w+)  +(?!.*always so)\S", own_flags, re.MULTILINE)
    assert len(switches) > 20
    flags = [f"--onnx={lookup_path}", "--device=cpu", "--shapes=x:2x4,ids:2", *ONCE]

    def log_of(*more):
        done = run_tool(*flags, *more, cwd=tmp_path)
        return re.sub(r"# .*|[\d.]+(e-\d+)?", "", done.stdout + done.stderr)

    assert log_of(*(f"{switch}=false" for switch in switches)) == log_of()


def test_paths_as_scripts_give_them(lookup_path, tmp_path):
    (tmp_path / "12:30").mkdir()
    np.ones(4, np.float32).tofile(tmp_path / "12:30/x.raw")
    flags = ["--loadInputs=x:12:30/x.raw", "--saveDebugTensors=y:~/y", "--saveEngine=~/e\r", "\r"]
    home = os.environ | {"HOME": str(tmp_path / "home")}
    run_tool(f"--onnx={lookup_path}", "--device=cpu", *ONCE, *flags, cwd=tmp_path, env=home)
    assert sorted(path.name for path in (tmp_path / "home").iterdir()) == ["e", "y"]


def test_a_name_cannot_drive_the_terminal(tmp_path):
    name = "\x1b[2J\x9b\u00e9"
    model = model_from_nodes(
        [onnx.helper.make_node("Relu", ["x"], [name])], {"x": ("f", [1])}, [name]
    )
    onnx.save(model, tmp_path / "m.onnx")
    log = run_tool("inspect", tmp_path / "m.onnx", "--device=cpu", "--dumpLayerInfo").stdout
    assert "\\u001b[2J\\u009b\u00e9" in log
    assert "\x1b" not in log


@pytest.mark.parametrize("form", ["textproto", "onnxtxt", "json"])
def test_a_model_as_text_is_named(lookup_path, form):
    onnx.save(onnx.load(lookup_path), lookup_path, form)
    assert "in a text form" in run_tool(f"--onnx={lookup_path}", status=1).stderr


def test_a_long_run_counts_every_inference_and_keeps_a_sample(tmp_path):
    model = model_from_nodes(
        [onnx.helper.make_node("Relu", ["x"], ["y"])], {"x": ("f", [1])}, ["y"]
    )
    onnx.save(model, tmp_path / "m.onnx")
    many = ["--infStreams=2", "--iterations=140000"]
    log = run_tool(f"--onnx={tmp_path / 'm.onnx'}", "--device=cpu", *ONCE, *many).stdout
    assert "Timing trace has 280000 queries" in log
    assert "are of 140000 of them" in log


def test_build_flags_with_a_loaded_engine_are_pointed_out(build, tmp_path):
    build()
    loading = [f"--loadEngine={tmp_path / 'built.engine'}", "--device=cpu", "--skipInference"]
    assert "ignored: --fp16 --noTF32" in run_tool(*loading, "--fp16", "--noTF32").stderr


def test_value_after_a_stray_space(lookup_path):
    done = run_tool("--onnx=", lookup_path, "--device=cpu", "--skipInference")
    assert f"as '--onnx={lookup_path}'" in done.stderr


@pytest.mark.parametrize(
    ("given", "sizes"),
    [
        ({"min": 1, "opt": 2, "max": 8}, (1, 2, 8)),
        ({"min": 1, "max": 8}, (1, 8, 8)),
        ({"opt": 2, "max": 8}, (2, 2, 8)),
        ({"min": 1, "opt": 2}, (1, 2, 2)),
        ({"min": 3}, (3, 3, 3)),
        ({"max": 8}, (8, 8, 8)),
    ],
)
def test_partial_ranges(build, given, sizes):
    warnings, engine = build(*(f"--{bound}Shapes=x:{size}x4" for bound, size in given.items()))
    assert shape_range(engine.inputs[0]) == tuple((size, 4) for size in sizes)
    assert shape_range(engine.inputs[1]) == tuple((size,) for size in sizes)
    assert ("incomplete" in warnings) == (len(given) < 3)


def test_shapes_alone_builds_for_one_shape(build):
    assert build("--shapes=x:3x4")[1].inputs[0].shape == (3, 4)


def test_shapes_within_a_range_chooses_only_what_is_run(lookup_path):
    ranges = ["--minShapes=x:1x4", "--optShapes=x:2x4", "--maxShapes=x:8x4"]
    flags = [f"--onnx={lookup_path}", "--device=cpu", *ranges, *ONCE]
    assert "for x with dimensions 2x4" in run_tool(*flags).stdout
    log = run_tool(*flags, "--shapes=x:5x4,ids:5").stdout
    assert "for x with dimensions 5x4" in log
    assert "min 1x4, opt 2x4, max 8x4" in log


def test_awkward_names(build, tmp_path):
    names = ["in:0", "a,b", "past.0", "past.1", "bare:name", "scale"]
    nodes = [onnx.helper.make_node("Relu", [name], [f"{name}_out"]) for name in names]
    inputs = {name: ("float32", [] if name == "scale" else [None]) for name in names}
    path = tmp_path / "names.onnx"
    onnx.save(model_from_nodes(nodes, inputs, [node.output[0] for node in nodes]), path)
    flags = ["--shapes='in:0':2, 'a,b':3,past.*:4,past.1:5", "--shapes=bare:name:6,scale:scalar\r"]
    shapes = [info.shape for info in build(*flags, model=path)[1].inputs]
    assert shapes == [(2,), (3,), (4,), (5,), (6,), ()]


def test_io_formats(build):
    flags = ["--inputIOFormats=fp16:chw", "--outputIOFormats=bf16:hwc+chw,fp32:chw"]
    engine = build(*flags)[1]
    assert [info.type for info in engine.inputs + engine.outputs] == ["f16", "i64", "bf16", "f32"]
    assert build("--inputIOFormats=fp32:chw,int32:chw")[1].inputs[1].type == "i32"
    assert build("--inputIOFormats=chw")[1].inputs[0].type == "f32"


@pytest.mark.parametrize(
    "flag",
    [
        "--workspace=1536",
        "--memPoolSize=workspace:1536",
        "--memPoolSize=workspace:1.5G",
        "--memPoolSize=workspace:1536MiB",
        "--memPoolSize=workspace:1572864k",
        "--memPoolSize=workspace:1610612736B",
    ],
)
def test_spellings_of_a_size(build, flag, tmp_path):
    build(flag)
    one_value = (1).to_bytes(8, "little") + (1536 << 20).to_bytes(8, "little")
    assert b"workspace" + one_value in (tmp_path / "built.engine").read_bytes()
