"""`reasoning-parsers detect`."""

from __future__ import annotations

import io
import itertools
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from ..errors import InvalidRequestError
from ..grammar.pairs import Pair
from ..parser import Parser
from .options import is_gguf, load_template, load_tokenizer, template_kwargs_option
from .reading import InputFile, json_or_file, load_json, read_pieces
from .records import field_of, request_of
from .writing import one_line, write_line

if TYPE_CHECKING:
    from ..detection.outputs import Sample
    from ..detection.ranking import Detection
    from ..detection.template import Template

_MOST_OUTPUTS = 200  # each is parsed by dozens of grammars


@click.command()
@click.argument("model", required=False)
@click.option("--draft", is_flag=True, help="Print a grammar that is inferred from the chat template.")
@click.option("--outputs", type=InputFile("rb"), metavar="FILE", help="Real outputs in place of MODEL: JSONL, or one.")
@click.option("--output-field", default="output", metavar="PATH", help="The field of a record that holds its output.")
@click.option("--tools", type=json_or_file, metavar="FILE|JSON", help="The tools that were offered for the outputs.")
@template_kwargs_option
def detect(
    model: str | None,
    draft: bool,
    outputs: io.BufferedReader | None,
    output_field: str,
    tools: Any,
    chat_template_kwargs: Any,
) -> None:
    """Print the parser flags for a model, or draft its grammar.

    MODEL is a Hugging Face name, a folder, a chat template's file, a tokenizer_config.json or a GGUF file. The
    reasons go to standard error.
    """
    from ..detection import ranking
    from ..detection.outputs import detect_from_outputs

    if outputs is not None and model is None and not draft:
        request = {"tools": tools, "chat_template_kwargs": chat_template_kwargs}
        found = detect_from_outputs(_samples(outputs, output_field, request))
        _print_flags(found, "For a new format, see docs/add-a-model.md.")
        return
    if model is None or outputs is not None:
        raise click.UsageError("--draft needs MODEL alone." if draft else "give either MODEL or --outputs FILE.")
    if tools is not None or output_field != "output":
        raise click.UsageError("--tools and --output-field need --outputs.")
    template = _template(model).given(chat_template_kwargs)
    if draft:
        _print_draft(template)
    else:
        _print_flags(ranking.detect(template), "For a new format, --draft prints a grammar.")


def _template(model: str) -> Template:
    from ..detection.template import Template

    is_file = not os.path.isdir(model) and (
        os.path.exists(model) or model.endswith((".jinja", ".json")) or is_gguf(model)
    )
    return load_template(model) if is_file else Template.of(load_tokenizer(model))


def _print_flags(found: Detection, advice: str) -> None:
    others = {"reasoning": found.reasoning_runners_up, "tool": found.tool_runners_up}
    for line in (*found.reasons, *(f"{kind} runners-up: {', '.join(n)}" for kind, n in others.items() if n)):
        print(one_line(line), file=sys.stderr)
    flags = {"--reasoning-parser": found.reasoning_parser, "--tool-call-parser": found.tool_parser}
    if not any(flags.values()):
        raise click.ClickException(f"no parser was detected. {advice}")
    write_line(" ".join(f"{flag} {name}" for flag, name in flags.items() if name))


def _print_draft(template: Template) -> None:
    from ..detection.draft import draft
    from ..detection.sandbox import TemplateError

    try:
        drafted = draft(template)
    except TemplateError as error:
        raise click.ClickException(one_line(str(error))) from None
    write_line(drafted.text, end="")
    if drafted.misread:
        raise click.ClickException(f"the draft misreads {'; '.join(drafted.misread)}. Mend it before you use it.")


def _samples(file: io.BufferedReader, field: str, flags: dict[str, Any]) -> list[Sample]:
    """The first records of a JSONL file. A file that does not begin with a record is one output."""
    from ..detection.outputs import Sample

    text = "".join(read_pieces(file))
    filled = ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
    lines = list(itertools.islice(filled, _MOST_OUTPUTS))
    name = str(getattr(file, "name", "the input"))
    if not lines:
        raise InvalidRequestError(f"{name}: there is no output in it")
    Parser(Pair(None, None), **flags)  # a bad flag is not laid at a line
    if not (name.endswith(".jsonl") or _is_record(lines[0][1], field)):
        return [Sample(text, flags)]
    samples = []
    for number, line in lines:
        try:
            record = load_json(line)
            if not isinstance(record, dict) or not isinstance(output := field_of(record, field), str):
                raise InvalidRequestError(f"a record must be a JSON object with text in the field {field!r}")
            request = flags | request_of(record, ("prompt", "tools", "chat_template_kwargs"))
            Parser(Pair(None, None), **request)
        except InvalidRequestError as error:
            raise InvalidRequestError(f"{name}, line {number}: {error}") from None
        samples.append(Sample(output, request))
    return samples


def _is_record(line: str, field: str) -> bool:
    try:
        record = load_json(line)
    except InvalidRequestError:
        return False
    return isinstance(record, dict) and field_of(record, field) is not None
