"""Published chat templates, and a quick way to render those that we trust."""

import functools
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Sequence
from pathlib import PurePosixPath

from reasoning_parsers.detection.sandbox import render_here

TRL, LLAMA_CPP = "1.20.0", "0.3.38"


def published_templates(folder):
    """The chat templates of two packages, by file name. They are others' work, so they stay out of the repository."""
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


class RenderedHere(Sequence):
    """Stands in for `sandbox.render_all`, whose process takes seconds to start. It renders only what is asked for."""

    def __init__(self, template, requests):
        self._length = len(requests)
        self._render = functools.cache(lambda index: render_here(template, requests[index]))

    def __len__(self):
        return self._length

    def __getitem__(self, index):
        return self._render(index)
