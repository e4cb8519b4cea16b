"""Renders a chat template, which is foreign code.

transformers' sandbox keeps a template from Python's objects, but not from looping or filling memory. So this file
runs as a process of its own, with limits, and imports nothing of the package.
"""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

CHARACTERS = 1_000_000  # of a template
RENDERED_CHARACTERS = 100_000
CPU_SECONDS = 5
WALL_SECONDS = 60
MEMORY_BYTES = 1 << 30


class TemplateError(ValueError):
    """A chat template from which nothing can be learnt."""


def render_all(template: str, requests: list[dict[str, Any]]) -> Sequence[str | TemplateError]:
    """The text of each request, or why the template refused it. A request holds the template's variables."""
    if not (find_spec("transformers") and find_spec("jinja2")):
        raise ModuleNotFoundError('chat templates need transformers. In a clone: pip install ".[transformers]"')
    if len(template) > CHARACTERS:
        raise TemplateError(f"the chat template has more than {CHARACTERS:,} characters")
    job = json.dumps([list(map(str, sys.path)), template, requests]).encode()
    try:
        done = subprocess.run([sys.executable, "-I", __file__], input=job, capture_output=True, timeout=WALL_SECONDS)
    except subprocess.TimeoutExpired:
        done = None
    if done is None or done.returncode < 0:
        raise TemplateError("the chat template was stopped: it takes too much time or memory")
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ImportError(f"transformers cannot render chat templates here: {last_line}")
    results = json.loads(done.stdout.splitlines()[-1])
    return [text if error is None else TemplateError(error) for text, error in results]


def _limit_this_process() -> None:
    with contextlib.suppress(ImportError, OSError, ValueError):  # some systems have only the limit on wall time
        import resource

        seconds = int(resource.getrusage(resource.RUSAGE_SELF).ru_utime) + 1 + CPU_SECONDS
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        with open("/proc/self/statm") as sizes:  # the imports reserve memory by the number of cores
            size = int(sizes.read().split()[0]) * resource.getpagesize() + MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (size, size))


def render_here(template: str, request: dict[str, Any]) -> str | TemplateError:
    """One request, in this process: within transformers' sandbox, but with no limit on time or memory."""
    from transformers.utils.chat_template_utils import render_jinja_template

    variables = {name: value for name, value in request.items() if name != "messages"}
    try:
        text: str = render_jinja_template([request["messages"]], chat_template=template, **variables)[0][0]
    except ImportError:
        raise
    except Exception as error:  # a template can raise anything
        return TemplateError(f"{type(error).__name__}: {str(error)[:300]}")
    return text if len(text) <= RENDERED_CHARACTERS else TemplateError("it renders too much text")


def _serve() -> None:
    sys.path[:], template, requests = json.load(sys.stdin)
    render_here("", {"messages": []})  # the imports do not count against the limits
    _limit_this_process()
    results = (render_here(template, request) for request in requests)
    print("\n" + json.dumps([(result, None) if isinstance(result, str) else ("", str(result)) for result in results]))


if __name__ == "__main__":
    _serve()
