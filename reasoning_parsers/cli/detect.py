"""`reasoning-parsers detect`."""

from __future__ import annotations

import os
import sys

import click

from .options import load_tokenizer
from .reading import read_file
from .writing import one_line, write_line


@click.command()
@click.argument("model")
def detect(model: str) -> None:
    """Print the parser flags for a model.

    MODEL is a Hugging Face name, a folder or a chat template's file. The reasons go to standard error.
    """
    from ..detection import ranking

    is_file = not os.path.isdir(model) and (os.path.exists(model) or model.endswith(".jinja"))
    found = ranking.detect(read_file(model) if is_file else load_tokenizer(model))
    others = {"reasoning": found.reasoning_runners_up, "tool": found.tool_runners_up}
    for line in (*found.reasons, *(f"{kind} runners-up: {', '.join(n)}" for kind, n in others.items() if n)):
        print(one_line(line), file=sys.stderr)
    flags = {"--reasoning-parser": found.reasoning_parser, "--tool-call-parser": found.tool_parser}
    if not any(flags.values()):
        raise click.ClickException("no parser was detected. For a new format, see docs/add-a-model.md.")
    write_line(" ".join(f"{flag} {name}" for flag, name in flags.items() if name))
