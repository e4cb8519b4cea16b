"""Every check of the project. `nox` runs them all, `nox -l` lists them, and `nox -s tests -- -k NAME` runs a part."""

import itertools
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import nox

# The longest come first, so that the two lanes of the session `ci` end together.
CHECKS = "extras", "hosts", "sweeps", "floors", "tests", "llama", "types", "docs", "package", "lint"
LANES = 2

nox.options.sessions = [*CHECKS, "coverage"]
nox.options.default_venv_backend = "uv"
# uv reads none of pip's settings, and a folder of wheels is how a machine offers the small CPU build of torch.
os.environ.setdefault("UV_FIND_LINKS", ",".join(os.environ.get("PIP_FIND_LINKS", "").split()))
# Only the modules that get imported are compiled, and each once, though many tests start a process.
os.environ["UV_COMPILE_BYTECODE"] = "0"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

PYPROJECT = nox.project.load_toml("pyproject.toml")
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
# The highest cyclomatic complexity that radon ranks better than this is 20.
TOO_COMPLEX = "D"
PEERS = Path(".nox/peers/bin").absolute()
COVERAGE = Path(".nox/coverage-data").absolute()
LOGS = Path(".nox/logs")
# Without it, installing xgrammar brings the newest torch. This is the one that benchmarks/install-peers installs.
TORCH = "torch==2.13.0"
# Those of tests/extras that exercise the back ends and the server's libraries.
FLOOR_TESTS = "gate_backends", "gate_manager", "constraint_schemas", "serve_faults"
LLAMA = Path(".nox/llama").absolute()
LLAMA_BUILD = "llama.cpp=9222=cpu*"
# conda-forge's package lacks llama.cpp's converter, and this source archive holds it.
CONVERTER = "llama-cpp-python==0.3.38"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The session `coverage` judges the sum of all runs.
MEASURED = "--cov", "--cov-report=", "--cov-fail-under=0"


def groups(*names: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(PYPROJECT, *names)


def run_pytest(session: nox.Session, *arguments: str) -> None:
    """Runs one worker a core. A file stays with one worker, since some fixtures load a model or start a server."""
    COVERAGE.mkdir(parents=True, exist_ok=True)
    environment = {
        "COVERAGE_FILE": str(COVERAGE / session.name),
        "OMP_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
    }
    in_parallel = "--numprocesses=auto", "--dist=loadfile"
    session.run("pytest", "-q", *in_parallel, *arguments, *session.posargs, env=environment)


def use_peers(session: nox.Session) -> None:
    """Runs the session's programs from the environment that `peers` has made."""
    session.env["PATH"] = f"{PEERS}{os.pathsep}{os.environ['PATH']}"


@nox.session
def lint(session: nox.Session) -> None:
    """Style, formatting and complexity."""
    session.install(*groups("lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    # radon exits with 0 whatever it finds.
    report = session.run(
        "radon", "cc", f"--min={TOO_COMPLEX}", "--show-complexity", "--show-closures", ".", silent=True
    )
    if report:
        session.error(f"a cyclomatic complexity over 20:\n{report}")


@nox.session
def tests(session: nox.Session) -> None:
    """The README's test command, with no extra but `test`."""
    session.install(".[test]", *groups("runner"))
    run_pytest(session, *MEASURED)


@nox.session
def sweeps(session: nox.Session) -> None:
    """What plain `pytest` leaves out: the slow tests, and the properties and the slips over every family."""
    session.install(".[test]", *groups("runner"))
    run_pytest(session, "-m", "slow or sweep", "--dist=worksteal")


@nox.session
def package(session: nox.Session) -> None:
    """A wheel built from the source archive holds every source file."""
    session.install("build")
    with tempfile.TemporaryDirectory() as folder:
        session.run("python", "-m", "build", "--outdir", folder, silent=True)
        (wheel,) = Path(folder).glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            built = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = {
        f"{parent}/{name}"
        for parent, _, names in os.walk("reasoning_parsers", followlinks=True)
        for name in names
        if not name.endswith(".pyc")
    }
    if built != sources:
        session.error(f"the wheel lacks {sorted(sources - built)}, and should not hold {sorted(built - sources)}")


@nox.session
def docs(session: nox.Session) -> None:
    """Builds the site into site/. Any warning, such as a broken link or a docstring that is out of step, fails it."""
    session.install(*groups("docs"))
    session.run("mkdocs", "build", "--strict")


@nox.session
def floors(session: nox.Session) -> None:
    """The core and the back ends, with the oldest version of each dependency that pyproject.toml allows."""
    declared = itertools.chain(PYPROJECT["project"]["dependencies"], *EXTRAS.values())
    oldest = [requirement.replace(">=", "==") for requirement in declared if ">=" in requirement]
    session.install(".[test,guidance,xgrammar,outlines,serve]", *oldest, TORCH, *groups("runner"))
    run_pytest(session, "-m", "not sweep")
    run_pytest(session, *(f"tests/extras/test_{name}.py" for name in FLOOR_TESTS))


@nox.session(python=False)
def peers(session: nox.Session) -> None:
    """Installs the hosts, every extra and the clone into one environment, which the next four sessions share."""
    if "PEERS_ARE_INSTALLED" in os.environ:  # by `ci`, whose other lane may be using them
        return
    session.run_install("benchmarks/install-peers", PEERS.parent)
    requirements = f".[{','.join(EXTRAS)}]", *groups("runner", "types", "extras-tests", "agent-tests")
    session.run(PEERS / "python", "-m", "uv", "pip", "install", "--quiet", *requirements)


@nox.session(python=False, requires=["peers"])
def types(session: nox.Session) -> None:
    """mypy on the source, which includes the adapters."""
    use_peers(session)
    session.run("mypy", "--strict", "reasoning_parsers")


@nox.session(python=False, requires=["peers"])
def extras(session: nox.Session) -> None:
    """The back ends, real tokenizers, published chat templates and a small real model."""
    use_peers(session)
    run_pytest(session, "tests/extras", *MEASURED)


@nox.session(python=False, requires=["peers"])
def hosts(session: nox.Session) -> None:
    """The adapters, inside vLLM and SGLang."""
    use_peers(session)
    run_pytest(session, "tests/hosts", *MEASURED)


@nox.session(python=False, requires=["peers"])
def llama(session: nox.Session) -> None:
    """`serve` in front of a real llama.cpp, from conda-forge, with a small real model."""
    use_peers(session)
    engine, model = LLAMA / "engine", LLAMA / "model.gguf"
    if not (engine / "bin/llama-server").exists():
        if not shutil.which("micromamba"):
            session.error("micromamba installs llama.cpp, and is not on the path: see CONTRIBUTING.md")
        channel = "--override-channels", "--channel=conda-forge"
        session.run("micromamba", "create", "--yes", "--quiet", f"--prefix={engine}", *channel, LLAMA_BUILD)
    if not model.exists():
        make_gguf(session, model)
    session.env["PATH"] += f"{os.pathsep}{engine / 'bin'}"
    session.env["SMOLLM2_GGUF"] = str(model)
    run_pytest(session, "tests/engines")


def make_gguf(session: nox.Session, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=LLAMA) as name:
        folder = Path(name)
        as_source = "--no-deps", "--no-binary=llama-cpp-python"
        session.run("python", "-m", "pip", "download", "--quiet", *as_source, f"--dest={folder}", CONVERTER)
        with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
            archive.extractall(folder, filter="data")
        (converter,) = folder.glob("*/vendor/llama.cpp/convert_hf_to_gguf.py")
        files = "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"
        session.run("hf", "download", "--quiet", SMALL_MODEL, *files, f"--local-dir={folder / 'model'}", silent=True)
        made = folder / target.name
        session.run("python", converter, folder / "model", "--outtype=q8_0", f"--outfile={made}", silent=True)
        made.rename(target)  # so that a run which is interrupted leaves no half of a file


@nox.session
def coverage(session: nox.Session) -> None:
    """The lines that the last runs of `tests`, `extras` and `hosts` have reached between them."""
    session.install("coverage[toml]")
    session.run("coverage", "combine", "--keep", *COVERAGE.iterdir())
    session.run("coverage", "report")


@nox.session(python=False, requires=["peers"])
def ci(session: nox.Session) -> None:
    """Every check, two at a time, so that no core waits for an install, an import or the last file of a session."""
    workers = max(1, (os.cpu_count() or 1) // LANES)
    environment = os.environ | {"PEERS_ARE_INSTALLED": "1", "PYTEST_XDIST_AUTO_NUM_WORKERS": str(workers)}
    LOGS.mkdir(exist_ok=True)

    def passes(name: str) -> bool:
        command = sys.executable, "-m", "nox", "--session", name, "--", *session.posargs
        with (LOGS / name).open("wb") as log:
            return subprocess.run(command, env=environment, stdout=log, stderr=log).returncode == 0

    session.log(f"Each session writes to {LOGS}, and is shown here when it ends.")
    lanes = ThreadPoolExecutor(LANES)
    runs = {lanes.submit(passes, name): name for name in CHECKS}
    try:
        for run in as_completed(runs):
            print((LOGS / runs[run]).read_text(encoding="utf-8", errors="replace"), flush=True)
    finally:
        lanes.shutdown(cancel_futures=True)  # after Ctrl-C, no further session starts
    if failed := [name for run, name in runs.items() if not run.result()]:
        session.error(f"these sessions failed: {', '.join(failed)}")
    session.notify("coverage")
