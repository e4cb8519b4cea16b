"""Draws docs/explain.svg, the README's picture of `reasoning-parsers explain`, from the command's real output."""

import io
import os
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

ROOT = Path(__file__).parent.parent
PICTURE = ROOT / "docs" / "explain.svg"
ARGUMENTS = ["explain", "examples/drafted-call.txt", "--grammar", "qwen3"]
WIDTH = 96
# Rich's own template loads a font from another host.
TEMPLATE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace; font-size: {char_height}px; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def picture():
    terminal = os.environ | {"FORCE_COLOR": "1", "NO_COLOR": "", "TERM": "xterm", "COLUMNS": str(WIDTH)}
    command = [sys.executable, "-m", "reasoning_parsers", *ARGUMENTS]
    shown = subprocess.run(command, cwd=ROOT, env=terminal, capture_output=True, encoding="utf-8", check=True).stdout
    console = Console(record=True, width=WIDTH, file=io.StringIO())
    console.print(Text(f"$ reasoning-parsers {' '.join(ARGUMENTS)}", "bold"))
    console.print(Text.from_ansi(shown.rstrip()))
    return console.export_svg(title="", code_format=TEMPLATE, unique_id="explain")


if __name__ == "__main__":
    PICTURE.write_text(picture(), encoding="utf-8")
