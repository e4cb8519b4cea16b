"""The flags that choose a format and describe the request, shared by the commands that need a parser."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from ..manager import ParserManager
from ..message import REASONING_KEYS
from ..parser import Parser
from ..selection import resolve
from .reading import json_or_file, load_json, read_file, text_or_file

if TYPE_CHECKING:
    from ..detection.template import Template

MakeParser = Callable[..., Parser]


def _tool_choice(value: str) -> Any:
    return load_json(value) if value.lstrip().startswith("{") else value


template_kwargs_option = click.option(
    "--chat-template-kwargs", type=json_or_file, metavar="FILE|JSON", help="The template's arguments."
)
FORMAT_OPTIONS = (
    click.option("--reasoning-parser", metavar="NAME", help="The format of reasoning: a name or a .grammar file."),
    click.option("--tool-call-parser", metavar="NAME", help="The format of tool calls: a name or a .grammar file."),
    click.option("--grammar", metavar="FILE|NAME", help="One grammar for both reasoning and tool calls."),
)
TURN_OPTIONS = (
    template_kwargs_option,
    click.option(
        "--whitespace", type=click.Choice(["trim", "keep"]), default="trim", help="Trim layout at markers, or keep it."
    ),
)
_OPTIONS = (
    *FORMAT_OPTIONS,
    click.option("--model", metavar="NAME|PATH", help="The model whose tokenizer hf or auto needs."),
    click.option("--tools", type=json_or_file, metavar="FILE|JSON", help="The list of tools that were offered."),
    click.option("--tool-choice", type=_tool_choice, metavar="CHOICE", help="auto, required, none, or a JSON object."),
    click.option("--prompt", type=text_or_file, metavar="FILE|TEXT", help="The rendered prompt, or its end."),
    *TURN_OPTIONS,
)
_REQUEST = ("tools", "tool_choice", "prompt", "chat_template_kwargs", "whitespace")

reasoning_key_option = click.option(
    "--reasoning-key",
    type=click.Choice(REASONING_KEYS),
    default="reasoning",
    metavar="KEY",
    help="The key of the reasoning: reasoning (the default) or reasoning_content.",
)
strict_option = click.option(
    "--strict", is_flag=True, help="Also report what was tolerated, arguments that fail a schema, and a missing call."
)


def is_given(name: str) -> bool:
    """Whether the command line has the option of this `name`."""
    return click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT


def refuse_jsonl_options(*names: str) -> None:
    """For a command that runs without --jsonl, where these options would be ignored."""
    for name in names:
        if is_given(name):
            raise click.UsageError(f"--{name.replace('_', '-')} needs --jsonl.")


def _load_plugins(context: click.Context, flag: click.Parameter, plugins: tuple[str, ...]) -> None:
    for plugin in plugins:
        ParserManager.import_plugin(plugin)


def plugin_options(command: Callable[..., None]) -> Callable[..., None]:
    """vLLM's two flags. Here either one loads whatever a plugin registers."""
    for flag, text in (
        ("--tool-parser-plugin", "The same as --reasoning-parser-plugin."),
        ("--reasoning-parser-plugin", "Loads a .py file, a module, a .grammar file or a folder. May be repeated."),
    ):
        add = click.option(flag, multiple=True, expose_value=False, callback=_load_plugins, metavar="PLUGIN", help=text)
        command = add(command)
    return command


def parser_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the shared flags as one argument, `make_parser`, whose keywords override them."""

    @functools.wraps(command)
    def with_parser(
        reasoning_parser: str | None, tool_call_parser: str | None, grammar: str | None, model: str | None, **flags: Any
    ) -> None:
        request = {name: flags.pop(name) for name in _REQUEST}
        make_parser = functools.partial(_factory(reasoning_parser, tool_call_parser, grammar, model), **request)
        make_parser()  # a bad flag is reported once, before any input is read
        command(make_parser=make_parser, **flags)

    return functools.reduce(
        lambda decorated, option: option(decorated), reversed(_OPTIONS), plugin_options(with_parser)
    )


def _factory(reasoning: str | None, tool: str | None, grammar: str | None, model: str | None) -> MakeParser:
    if not (grammar or reasoning or tool):
        raise click.UsageError(
            "name the format with --reasoning-parser, --tool-call-parser or --grammar. "
            "`reasoning-parsers list` shows all names."
        )
    refuse_mixed_formats(reasoning, tool, grammar)
    return parser_factory(reasoning, tool, grammar, load_tokenizer(model) if model else None)


def refuse_mixed_formats(reasoning: str | None, tool: str | None, grammar: str | None) -> None:
    if grammar and (reasoning or tool):
        raise click.UsageError(
            "--grammar gives the whole format. For half of it, pass the file to --reasoning-parser or "
            "--tool-call-parser instead."
        )


def parser_factory(reasoning: str | None, tool: str | None, grammar: str | None, tokenizer: Any) -> MakeParser:
    if grammar:
        pair = resolve(Path(grammar) if os.path.isfile(grammar) else grammar, tokenizer)
        return functools.partial(Parser, pair, tokenizer=tokenizer)
    return functools.partial(ParserManager.get_parser(reasoning, tool), tokenizer=tokenizer)


def load_tokenizer(model: str) -> Any:
    if (os.path.isabs(model) or model.startswith(".")) and not os.path.exists(model):  # no model's name begins so
        raise click.ClickException(f"cannot load the tokenizer of {model!r}: there is no such folder")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # else it warns that torch is missing
    try:
        from transformers import AutoTokenizer
    except ImportError:
        raise click.ClickException('--model needs transformers. In a clone: pip install ".[transformers]"') from None
    try:
        return AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    except Exception as error:  # transformers and its back ends share no error class
        raise click.ClickException(f"cannot load the tokenizer of {model!r}: {error}") from None


def is_gguf(path: str) -> bool:
    """By its name, or by its first bytes, since some stores name a model by its hash."""
    if not os.path.isfile(path):
        return path.lower().endswith(".gguf") and not os.path.isdir(path)
    with open(path, "rb") as file:
        return file.read(4) == b"GGUF" or path.lower().endswith(".gguf")


def load_template(path: str) -> Template:
    """From a chat template's file, a `tokenizer_config.json` or a GGUF file."""
    from ..detection.template import Template

    if is_gguf(path):
        return Template.from_gguf(path)
    if not path.lower().endswith(".json"):
        return Template(read_file(path))
    config = load_json(read_file(path))
    if not isinstance(config, dict) or not config.get("chat_template"):
        raise click.ClickException(f"{path!r} has no `chat_template`. It may be in a chat_template.jinja beside it.")
    return Template.from_config(config)
