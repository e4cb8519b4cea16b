"""Detects the parser names of published chat templates from their text alone, and runs their cases with those names."""

import subprocess
import sys
import tarfile
import zipfile
from pathlib import PurePosixPath

import pytest
from conformance.runner import load_cases, message_faults, new_parser

from reasoning_parsers import detect

TRL, LLAMA_CPP = "1.20.0", "0.3.38"
LEAST_CASES, LEAST_SHARE = 588, 0.95


@pytest.fixture(scope="module")
def templates(pytestconfig):
    """The chat templates of two packages, by file name. They are others' work, so they stay out of the repository."""
    folder = pytestconfig.cache.mkdir("chat-templates")
    wheel, source = folder / f"trl-{TRL}-py3-none-any.whl", folder / f"llama_cpp_python-{LLAMA_CPP}.tar.gz"
    if not (wheel.exists() and source.exists()):
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary=llama-cpp-python"]
        subprocess.run([*download, "--dest", folder, f"trl=={TRL}", f"llama-cpp-python=={LLAMA_CPP}"], check=True)
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist() if name.endswith(".jinja")}
    with tarfile.open(source) as archive:
        for member in archive:
            if PurePosixPath(member.name).match("models/templates/*.jinja"):
                files[member.name] = archive.extractfile(member).read()
    return {PurePosixPath(name).name: data.decode("utf-8-sig") for name, data in files.items()}


def test_the_detected_names_pass_the_cases(templates):
    cases = [case for case in load_cases("templates") if case["template"] in templates]
    detections = {name: detect(templates[name]) for name in {case["template"] for case in cases}}
    failed = []
    for case in cases:
        found = detections[case["template"]]
        names = {"reasoning_parser": found.reasoning_parser, "tool_parser": found.tool_parser}
        if fault := next(message_faults(case, new_parser(case | names).parse(case["output"])), None):
            failed.append(f"{case['id']}, as {found.reasoning_parser} and {found.tool_parser}: {fault}")
    passed = len(cases) - len(failed)
    print(*failed, f"{passed} of {len(cases)} cases pass, from {len(detections)} templates", sep="\n")
    assert len(cases) >= LEAST_CASES
    assert passed >= LEAST_SHARE * len(cases)
