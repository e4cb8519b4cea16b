"""`reasoning-parsers list`."""

from __future__ import annotations

import click

from .. import registry
from .options import plugin_options
from .writing import visible, write_line


@click.command("list")
@plugin_options
def list_names() -> None:
    """Show the parser names, their kinds and their families."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for kind in registry.KINDS:
        for name, family in registry.names(kind).items():
            kinds.setdefault((name, family), []).append(kind)
    rows = [("NAME", "KINDS", "FAMILY")]
    rows += [(name, ",".join(its_kinds), family) for (name, family), its_kinds in sorted(kinds.items())]
    width = max(len(name) for name, _, _ in rows)
    write_line(visible("\n".join(f"{name:{width}}  {kind:14}  {family}" for name, kind, family in rows)))
