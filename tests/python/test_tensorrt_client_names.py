"""The names that well-known programs use are there. Other tests show that they are honoured."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support import REPOSITORY

SECTIONS = re.split(
    r"^\[(.+)\]\n", (REPOSITORY / "tests/data/tensorrt_client_names.txt").read_text(), flags=re.M
)
FIND_LACKING = """
import sys, burnish.tensorrt as trt
scopes = vars(trt) | {"-": trt, "Logger": trt.Logger()}
for scope, name in map(str.split, sys.stdin):
    first, *rest = scope.split(".")
    found = scopes[first]
    for part in rest:
        found = getattr(found, part)
    if not hasattr(found, name):
        print(scope, name)
"""
PROLOGUE = """
#include <NvInferPlugin.h>
#include <NvOnnxConfig.h>
#include <NvOnnxParser.h>
using namespace nvinfer1;
using namespace nvinfer1::plugin;
using namespace nvonnxparser;
using Severity = ILogger::Severity;
"""


def names_for(language, api):
    text = SECTIONS[SECTIONS.index(language if api == 10 else f"{language} 8") + 1]
    lines = [line.split() for line in text.replace("\n  ", " ").strip().splitlines()]
    return [(scope, name) for scope, *names in lines for name in names]


@pytest.mark.parametrize("api", [10, 8])
def test_python(api):
    done = subprocess.run(
        [sys.executable, "-c", FIND_LACKING],
        input="".join(f"{scope} {name}\n" for scope, name in names_for("python", api)),
        env={**os.environ, "BURNISH_TENSORRT_API": str(api)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.stdout, done.stderr) == ("", "")


def naming(number, scope, name):
    if scope == "-":
        return f"#ifndef {name}\nnamespace n{number} {{ using ::{name}; }}\n#endif"
    if re.match("k[A-Z]", name):
        return f"auto n{number} = {'nvinfer1::' * (scope == 'ErrorCode')}{scope}::{name};"
    return f"struct n{number} : {scope} {{ using {scope}::{name}; }};"


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
@pytest.mark.parametrize("api", [10, 8])
def test_cpp(api):
    lines = [naming(number, *each) for number, each in enumerate(names_for("c++", api))]
    folders = ["include", "api8"] if api == 8 else ["include"]
    flags = [f"-I{REPOSITORY / 'compat' / folder}" for folder in folders]
    done = subprocess.run(
        ["c++", "-std=c++11", "-w", "-fno-access-control", "-fsyntax-only", *flags, "-xc++", "-"],
        input=PROLOGUE + "\n".join(lines),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stderr == ""
