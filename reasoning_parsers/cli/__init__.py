"""The `reasoning-parsers` command. Each subcommand is one file, and is added to `main` here."""

from __future__ import annotations

import os
import sys
from typing import Any

import click

from .. import __version__
from ..errors import GrammarError, InvalidRequestError, MissingTokenizerError, PluginError, UnknownParserError
from ..message import REASONING_KEYS
from .check import check
from .detect import detect
from .explain import explain
from .names import list_names
from .parse import parse
from .render import render
from .serve import serve
from .writing import visible


class _Commands(click.Group):
    """Ends every subcommand alike: one message for a mistake, and none for Ctrl-C or a closed pipe."""

    def invoke(self, ctx: click.Context) -> Any:
        if sys.stdout is None:
            raise click.ClickException("standard output is closed")
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)
        except BrokenPipeError:
            ctx.exit(141)
        except (GrammarError, InvalidRequestError, UnknownParserError, PluginError, ImportError, OSError) as error:
            fix = ". Name the model with --model." if _lacks_tokenizer(error) else ""
            raise click.ClickException(visible(str(error)) + fix) from None
        finally:
            _drop_what_cannot_be_written()


def _lacks_tokenizer(error: BaseException) -> bool:
    """An error in a plugin's code arrives as the cause of a `PluginError`."""
    return isinstance(error, MissingTokenizerError) or isinstance(error.__cause__, MissingTokenizerError)


def _drop_what_cannot_be_written() -> None:
    """Python flushes again as it exits, and would report a closed pipe or a full disk a second time."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(
    cls=_Commands,
    commands=[parse, explain, render, serve, detect, check, list_names],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": lambda word: word if word in REASONING_KEYS else word.replace("_", "-"),
    },
)
@click.version_option(__version__)
def main() -> None:
    """Split LLM output into reasoning, content and tool calls."""
