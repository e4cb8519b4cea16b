"""Runs the benchmarks of docs/speed.md, and prints its tables. With --write, it puts them in the page and the chart.

Each table stands in the page between `<!-- NAME -->` and `<!-- end -->`. Read the text around them after a new run.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from chart import chart

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
PEERS = {"vllm": "vLLM", "sglang": "SGLang", "transformers": "transformers"}
SUMMARIES = ("floods.py", "families.py", "memory.py")  # each ends with one line that sums it up


def last_line(script, *arguments):
    """A script that misses its own bound fails, and its figure is still wanted."""
    done = subprocess.run([sys.executable, HERE / script, *arguments], stdout=subprocess.PIPE, text=True, check=False)
    if not done.stdout:
        raise SystemExit(f"{script} gave no result")
    return done.stdout.splitlines()[-1]


def table(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def cost(row, name):
    status = row["status"].get(name)
    if status in (None, "wrong"):
        return status or ""
    number = row["us_per_token"][name]
    return (">" if status == "capped" else "") + (f"{number:#.3g}" if number < 99.95 else f"{number:.0f}")


def race_table(rows, *, first_round=False):
    names = [name for name in (*PEERS, "with ids", "text only") if any(name in r["status"] for r in rows.values())]
    ratios = {"ratio": "ratio", "first_ratio": "first round"} if first_round else {"ratio": "ratio"}
    header = ["work", "tokens", *(PEERS.get(name, f"ours, {name}") for name in names), *ratios.values()]
    lines = [
        [title, f"{row['tokens']:,}", *(cost(row, name) for name in names), *(f"{row[key]:.2f}" for key in ratios)]
        for title, row in rows.items()
    ]
    return table(header, lines)


def start_up_table(start_up):
    medians = start_up["medians"].values()
    seconds = ["CPU seconds", *(f"{run['seconds']:.2f}" for run in medians), f"{start_up['ratio']:.2f}"]
    memory = ["peak memory, MB", *(f"{run['mb']:.0f}" for run in medians), ""]
    return table(["", *(PEERS.get(name, name) for name in start_up["medians"]), "ratio"], [seconds, memory])


def machine(rounds):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = ", ".join(f"{title} {version(name)}" for name, title in PEERS.items())
    return (
        f"The figures are from one run of {rounds} rounds, on {os.cpu_count()} cores "
        f"({processor[1] if processor else platform.machine()}) with a load average of {os.getloadavg()[1]:.1f}.\n"
        f"It used Python {platform.python_version()}, {peers}."
    )


def blocks(results, summaries):
    growth = results["growth"]
    bounds = [f"- `speed.py`: The worst growth of {len(growth)} streams with ids is {max(growth.values()):.2f}."]
    return {
        "machine": machine(results["rounds"]),
        "streamed": race_table(results["streamed"], first_round=True),
        "whole": race_table(results["whole"]),
        "gate": race_table(results["gate"]),
        "start-up": start_up_table(results["start_up"]),
        "bounds": "\n".join(bounds + [f"- `{script}`: {line}" for script, line in summaries.items()]),
    }


def write(results, figures):
    page = DOCS / "speed.md"
    text = re.sub(
        r"(?s)<!-- ([\w-]+) -->.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n\n{figures[found[1]]}\n\n<!-- end -->",
        page.read_text("utf-8"),
    )
    page.write_text(text, "utf-8")
    (DOCS / "speed.svg").write_text(chart(results["streamed"], PEERS), "utf-8")


def main():
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--write", action="store_true", help="rewrite docs/speed.md and docs/speed.svg")
    options.add_argument("--rounds", default="7", help="of each row beside the peers")
    args = options.parse_args()
    results = json.loads(last_line("speed.py", "--rounds", args.rounds))
    figures = blocks(results, {script: last_line(script) for script in SUMMARIES})
    print(*(f"{name}\n\n{text}" for name, text in figures.items()), sep="\n\n")
    if args.write:
        write(results, figures)


if __name__ == "__main__":
    main()
