"""What scripts that were written for trtexec rely on."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import burnish
import lookup_model
from support import TOOL, model_from_text, run_tool

ONCE = ["--warmUp=0", "--duration=0", "--iterations=1"]

FOLLOWED = """
    onnx=m saveEngine=e loadEngine=e minShapes=x:1 optShapes=x:1 maxShapes=x:1 shapes=x:1
    memPoolSize=workspace:1 noTF32 stronglyTyped skipInference inputIOFormats=int4:chw
    outputIOFormats=fp16:chw builderOptimizationLevel=3 timingCacheFile=c profilingVerbosity=none
    fp16 bf16 int8 best calib=c workspace=1 buildOnly warmUp=1 duration=1 iterations=1 avgRuns=1
    percentile=99 loadInputs=x:f device=0 useCudaGraph noDataTransfers useSpinWait
    separateProfileRun infStreams=1 streams=1 noCudaGraph includeDataTransfers noSpinWait verbose
    dumpOutput dumpProfile dumpLayerInfo exportTimes=f exportOutput=f exportProfile=f
    exportLayerInfo=f profile=0 useProfile=0 staticPlugins=p plugins=p dynamicPlugins=p threads
    sleepTime=1 idleTime=1 exposeDMA dumpRawBindingsToFile dumpOptimizationProfile timeDeserialize
    getPlanVersionOnly markDebug=t saveDebugTensors=t:f noBuilderCache fp8 int4
    precisionConstraints=obey layerPrecisions=a:fp32 layerOutputTypes=a:fp32 loadRefOutputs=y:f
    refPair=0 atol=1 rtol=1 accuracyAlgorithm=l0 accuracyThreshold=1 runtimePlatform=SameAsBuild
    refit dumpRefit timeRefit stripWeights stripAllWeights weightless refitFromOnnx
    sparsity=enable sparsity=disable
"""
IGNORED = """
    tacticSources=+CUDNN avgTiming=8 maxTactics=1 preview=+a maxAuxStreams=0
    directIO versionCompatible vc hardwareCompatibilityLevel=ampere+
    excludeLeanRuntime useRuntime=full tempdir=t tempfileControls=in_memory:allow
    noCompilationCache errorOnTimingCacheMiss allocationStrategy=static persistentCacheRatio=0
    useManagedMemory monitorMemory tilingOptimizationLevel=1 l2LimitForTiling=1
    decomposableAttentions=* pluginInstanceNorm pi allowGPUFallback ignoreParsedPluginLibs
    minShapesCalib=x:1 optShapesCalib=x:1 maxShapesCalib=x:1 calibProfile=0 explicitBatch
    explicitPrecision minTiming=1 nvtxMode=none heuristic nativeInstanceNorm ni
    asyncFileReader leanDLLPath=l
"""
REFUSED = """
    useDLACore=0 buildDLAStandalone layerDeviceTypes=a:DLA safe consistency restricted deploy=d
    model=m output=o uff=u uffInput=i uffNHWC batch=1 maxBatch=1
    allowWeightStreaming weightStreamingBudget=0
    setPluginsToSerialize=p tuneBuildRoutes=r setBuildRoute=r
    tuningSearch=fast cpuOnly distributiveIndependence enablePluginOverride dumpKernelText
    remoteAutoTuningConfig=c safetyPlugins=p adjustForDLA reportCapabilityDLA
    uint8AsymmetricQuantizationDLA
"""


def flags_in(listed):
    return {f"--{word}": "--" + word.partition("=")[0] for word in listed.split()}


@pytest.fixture
def flags(lookup_path, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [f"--onnx={lookup_path}", f"--device={device}", *ONCE]


def test_flags_that_are_followed_parse_and_are_in_the_help():
    errors = run_tool(*flags_in(FOLLOWED), "--last", status=1).stderr
    assert re.findall(r"--\w+", errors.partition("; the nearest")[0]) == ["--last"]
    own = run_tool("--help").stdout.partition("Accepted for trtexec's sake")[0]
    assert set(flags_in(FOLLOWED).values()) <= set(re.findall(r"^  (--\w+)", own, re.MULTILINE))


def test_flags_that_are_ignored_say_so(lookup_path):
    done = run_tool(f"--onnx={lookup_path}", "--device=cpu", *ONCE, *flags_in(IGNORED))
    assert re.findall(r"(--\w+) is ignored: \w", done.stderr) == list(flags_in(IGNORED).values())


def test_flags_that_are_refused_say_why(lookup_path):
    errors = run_tool(f"--onnx={lookup_path}", *flags_in(REFUSED), status=1).stderr
    assert re.findall(r"(--\w+) is not supported: \w", errors) == list(flags_in(REFUSED).values())


def test_a_link_named_trtexec_is_the_same_tool(lookup_path, tmp_path):
    (tmp_path / "trtexec").symlink_to(TOOL)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}

    def output(*words):
        return subprocess.check_output(["trtexec", *map(str, words)], env=env, text=True)

    assert output("--help") == run_tool("--help").stdout
    log = output(f"--onnx={lookup_path}", "--device=cpu", *ONCE)
    assert log.splitlines()[-1].startswith("&&&& PASSED burnish [burnish v")
    assert output("inspect", lookup_path) == run_tool("inspect", lookup_path).stdout


PROFILES = [
    *("--profile=0", "--minShapes=x:1x4", "--optShapes=x:2x4", "--maxShapes=x:3x4"),
    *("--profile=1", "--minShapes=x:5x4", "--optShapes=x:6x4", "--maxShapes=x:9x4"),
]


def test_several_profiles(flags, device):
    log = run_tool(*flags, *PROFILES, "--saveEngine=e", "--dumpOptimizationProfile").stdout
    assert "Profile 1, input x: f32 ?x4 (min 5x4, opt 6x4, max 9x4)" in log
    assert "for x with dimensions 2x4" in log
    loading = ["--loadEngine=e", f"--device={device}", *ONCE]
    assert "y: (6x3)" in run_tool(*loading, "--useProfile=1", "--dumpOutput").stdout
    assert "outside the engine's profile" in run_tool(*loading, "--shapes=x:6x4", status=1).stderr
    assert "but the last is 1" in run_tool(*loading, "--useProfile=2", status=1).stderr


def test_debug_tensors_are_saved_from_a_loaded_engine(flags, device):
    feed = lookup_model.inputs(1)
    feed["x"].tofile("x.bin")
    run_tool(*flags, "--markDebug=projected,y", "--saveEngine=e")
    loading = ["--loadEngine=e", f"--device={device}", "--loadInputs=x:x.bin", *ONCE]
    run_tool(*loading, "--saveDebugTensors=projected:p.raw")
    assert (
        np.fromfile("p.raw", np.float32).tolist() == (feed["x"] @ lookup_model.WEIGHT)[0].tolist()
    )
    unmarked = run_tool(*loading, "--saveDebugTensors=rectified:r.raw", status=1)
    assert "--markDebug=rectified" in unmarked.stderr
    assert "Starting inference" not in unmarked.stdout
    assert "'absent'" in run_tool(*flags, "--markDebug=absent", status=1).stderr


class TestAccuracy:
    GOT = np.float32([1, 2, 3, 4])
    WANT = np.float32([1, 2, 3.5, 2])

    @pytest.fixture
    def flags(self, planned_device, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        onnx.save(model_from_text("g (float[4] x) => (y) { y = Abs(x) }"), "m.onnx")
        self.GOT.tofile("got")
        self.WANT.tofile("want")
        return ["--onnx=m.onnx", f"--device={planned_device}", *ONCE]

    @pytest.mark.parametrize(
        ("choice", "loss"),
        [
            ([], 0.5),
            (["--atol=0.6"], 0.25),
            (["--rtol=0.2"], 0.25),
            (["--accuracyAlgorithm=l1"], 2.5 / 4),
            (["--accuracyAlgorithm=l2"], 4.25 / 4),
            (["--accuracyAlgorithm=lInf"], 2),
            (["--accuracyAlgorithm=cos"], 1 - 23.5 / (30 * 21.25) ** 0.5),
        ],
    )
    def test_the_loss_decides(self, flags, choice, loss):
        flags += ["--loadInputs=x:got", "--loadRefOutputs=y:want", *choice]
        log = run_tool(*flags, f"--accuracyThreshold={loss * 1.01}").stdout
        assert float(re.search(r"in pair 0: (\S+)", log)[1]) == pytest.approx(loss, rel=1e-5)
        run_tool(*flags, f"--accuracyThreshold={loss * 0.99}", status=1)

    def test_every_pair_is_checked(self, flags):
        flags += ["--refPair=0", "--loadInputs=x:got", "--loadRefOutputs=y:got"]
        flags += ["--refPair=1", "--loadInputs=x:want"]
        run_tool(*flags, "--loadRefOutputs=y:want")
        errors = run_tool(*flags, "--loadRefOutputs=y:got", status=1).stderr
        assert "over 0 for output 'y' in pair 1" in errors
        assert "pair 1 has no reference outputs" in run_tool(*flags, status=1).stderr

    def test_nan_passes_only_where_it_is_expected(self, flags):
        np.float32([1, 2, 3, np.nan]).tofile("nan")
        flags += ["--loadInputs=x:nan", "--accuracyAlgorithm=lInf", "--accuracyThreshold=100"]
        run_tool(*flags, "--loadRefOutputs=y:nan")
        run_tool(*flags, "--loadRefOutputs=y:got", status=1)

    @pytest.mark.parametrize(
        ("contents", "cause"),
        [
            (np.float64([1, 2, 3, 4]).tobytes(), "it has 8 bytes for each value, not 4"),
            (np.float16([1, 2, 3, 4]).tobytes(), "it has 2 bytes for each value, not 4"),
            (bytes(17), "holds 17 bytes"),
            (b"1.0,2.0,3.0,4.0\n", "'other' is text"),
        ],
    )
    def test_a_raw_file_must_fit(self, flags, contents, cause):
        Path("other").write_bytes(contents)
        for flag in ("--loadInputs=x:other", "--loadRefOutputs=y:other"):
            assert cause in run_tool(*flags, flag, status=1).stderr

    @pytest.mark.parametrize("flag", ["--skipInference", "--duration=-1"])
    def test_the_check_runs_however_the_timing_goes(self, flags, flag):
        flags += ["--loadInputs=x:got", "--loadRefOutputs=y:want", flag]
        assert "accuracy loss is over 0" in run_tool(*flags, status=1).stderr

    @pytest.mark.parametrize("flag", ["--atol=1", "--accuracyThreshold=1"])
    def test_a_check_needs_a_reference(self, flags, flag):
        assert "nothing to compare" in run_tool(*flags, flag, status=1).stderr

    def test_a_run_is_not_compared_with_its_own_dump(self, flags):
        dump = Path("y.output.4.fp32.raw")
        flags += ["--loadInputs=x:got", "--dumpRawBindingsToFile", f"--loadRefOutputs=y:{dump}"]
        assert "No such file" in run_tool(*flags, status=1).stderr
        self.WANT.tofile(dump)
        assert "would overwrite the reference" in run_tool(*flags, status=1).stderr
        assert dump.read_bytes() == self.WANT.tobytes()


def test_plan_version_loads_nothing(lookup_path, tmp_path):
    burnish.build(lookup_path, device="cpu").save(tmp_path / "e")
    log = run_tool(f"--loadEngine={tmp_path / 'e'}", "--getPlanVersionOnly").stdout
    assert f"Plan for burnish {burnish.__version__}; " in log
    assert "Device:" not in log


def test_no_builder_cache_leaves_the_file_alone(lookup_path, tmp_path):
    flags = [f"--onnx={lookup_path}", "--device=cpu", "--buildOnly", "--timingCacheFile=cache"]
    run_tool(*flags, "--noBuilderCache", cwd=tmp_path)
    assert not (tmp_path / "cache").exists()
    run_tool(*flags, cwd=tmp_path)
    assert (tmp_path / "cache").exists()


def test_sleeping_before_and_during_the_run(lookup_path, flow_device, tmp_path):
    flags = [f"--onnx={lookup_path}", f"--device={flow_device}", *ONCE, "--iterations=7"]
    start = time.monotonic()
    run_tool(*flags, "--sleepTime=200", "--noSpinWait", "--exportTimes=t.json", cwd=tmp_path)
    assert time.monotonic() - start >= 0.2
    assert len(json.loads((tmp_path / "t.json").read_text())) == 7


def test_raw_files_keep_the_dots_and_commas_of_a_name(tmp_path):
    model = model_from_text("g (float[2] x) => (y) { y = Neg(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "a/input.1,2"
    onnx.save(model, tmp_path / "m.onnx")
    run_tool("--onnx=m.onnx", "--device=cpu", "--dumpRawBindingsToFile", *ONCE, cwd=tmp_path)
    assert (tmp_path / "a_input.1,2.input.2.fp32.raw").stat().st_size == 8
