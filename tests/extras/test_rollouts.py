"""`datasets.map` over a file of outputs, as docs/rollouts.md shows it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import datasets
import pytest

from reasoning_parsers import ParserManager

CALL = '<tool_call>\n{{"name": "f", "arguments": {{"n": {}}}}}\n</tool_call>'
FINGERPRINT = """
from datasets.fingerprint import Hasher
from reasoning_parsers import ParserManager
make = ParserManager.get_parser("plan.grammar", "hermes")
def split(row):
    return make().parse(row["output"]).model_dump()
print(Hasher.hash(split))
split({"output": "<plan>Hm.</plan>One."})
print(Hasher.hash(split))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    Path("plan.grammar").write_text('thought = "<plan>" REASONING "</plan>"')


def write_outputs(outputs):
    Path("outputs.jsonl").write_text("".join(json.dumps({"output": output}) + "\n" for output in outputs))


def test_the_documented_map_takes_calls_that_come_late():
    """Arrow guesses a column's type from the first thousand rows, and here those have no call."""
    write_outputs(f"<think>Hm {n}.</think>One.{CALL.format(n) * (n > 2100)}" for n in range(2200))
    page = (Path(__file__).parents[2] / "docs" / "rollouts.md").read_text()
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "load_dataset" in block)
    exec(code, scope := {})
    rows = scope["parsed"].to_list()
    assert [(row["reasoning"], row["content"]) for row in rows] == [(f"Hm {n}.", "One.") for n in range(2200)]
    assert [call["arguments"] for row in rows for call in row["tool_calls"]] == [
        f'{{"n": {n}}}' for n in range(2101, 2200)
    ]


def test_an_own_grammar_is_cached_until_it_is_edited():
    write_outputs([f"<plan>Hm.</plan>One.{CALL.format(1)}"] * 4)

    def run():
        make = ParserManager.get_parser("plan.grammar", "hermes")
        outputs = datasets.load_dataset("json", data_files="outputs.jsonl", split="train")
        return outputs.map(lambda row: make().parse(row["output"]).model_dump(), num_proc=2).to_list()

    first = run()
    assert {(row["reasoning"], row["content"], row["tool_calls"][0]["name"]) for row in first} == {("Hm.", "One.", "f")}
    assert run() == first  # call ids are random, so only the cache can repeat them
    Path("plan.grammar").write_text('thought = "<plan>" REASONING "One."')
    assert {row["reasoning"] for row in run()} == {"Hm.</plan>"}


def test_the_fingerprint_is_the_same_in_every_process_and_after_use():
    hashes = []
    for seed in "12":
        env = os.environ | {"PYTHONHASHSEED": seed}
        hashes += subprocess.check_output([sys.executable, "-c", FINGERPRINT], env=env, text=True).split()
    assert hashes == hashes[:1] * 4
