"""`reasoning-parsers check`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..selection import resolve
from .options import is_gguf, load_template, load_tokenizer, plugin_options, template_kwargs_option
from .writing import one_line, write_line

if TYPE_CHECKING:
    from ..detection.template import Template
    from ..testing.checking import Finding


@click.command()
@click.argument("grammar")
@click.option("--corpus", metavar="FILE", help="Outputs and their messages. By default, the .corpus beside GRAMMAR.")
@click.option("--model", metavar="NAME|PATH", help="The model whose chat template and tokens it must fit.")
@click.option("--chat-template", metavar="FILE", help="The chat template that it must fit.")
@template_kwargs_option
@click.option(
    "--examples", type=click.IntRange(1), default=100, metavar="N", show_default=True, help="Outputs to draw."
)
@plugin_options
def check(
    grammar: str,
    corpus: str | None,
    model: str | None,
    chat_template: str | None,
    chat_template_kwargs: Any,
    examples: int,
) -> None:
    """Test a grammar: its properties, its corpus, and its fit to a model.

    GRAMMAR is a .grammar file or a parser's name.
    """
    from ..testing import checking

    if chat_template_kwargs is not None and not (model or chat_template):
        raise click.UsageError("--chat-template-kwargs needs --model or --chat-template.")
    if model and is_gguf(model):
        model, chat_template = None, chat_template or model
    tokenizer = load_tokenizer(model) if model else None
    is_file = os.path.isfile(grammar)
    pair = resolve(Path(grammar) if is_file else grammar, tokenizer)
    template = _template(tokenizer, chat_template).given(chat_template_kwargs)
    if corpus is None and is_file and (beside := Path(grammar).with_suffix(".corpus")).exists():
        corpus = str(beside)
    sections = [
        checking.against_corpus(pair, corpus),
        checking.against_template(pair, template, tokenizer) if model or chat_template else (),
        checking.against_tokens(pair, tokenizer) if model else (),
        checking.properties(pair, examples),
    ]
    _report(itertools.chain.from_iterable(sections))


def _report(findings: Iterable[Finding]) -> None:
    """Prints each as it comes, and fails at the end if any has."""
    failed = 0
    for finding in findings:
        if finding.status == "FAIL":
            failed += 1
        lines = [f"{finding.status:4}  {finding.subject}", *(f"        {detail}" for detail in finding.details)]
        write_line("\n".join(map(one_line, lines)))
    if failed:
        raise click.ClickException(f"{failed} {'check' if failed == 1 else 'checks'} failed.")


def _template(tokenizer: Any, path: str | None) -> Template:
    """The file's template with the tokenizer's tokens, or whichever of the two is given."""
    from ..detection.template import Template

    if not path:
        return Template.of(tokenizer or "")
    saved = load_template(path)
    return Template.of(tokenizer)._replace(text=saved.text) if tokenizer else saved
