"""One slip in a turn of good calls never gives a wrong call. benchmarks/slips.py makes them, and runs many more."""

import importlib.util
import random
from collections import Counter
from pathlib import Path

import pytest

_SPEC = importlib.util.spec_from_file_location("slips", Path(__file__).parent.parent / "benchmarks" / "slips.py")
benchmark = importlib.util.module_from_spec(_SPEC)
_SPEC.loader.exec_module(benchmark)

OTHER_TURNS = [turn for turn in benchmark.TURNS if turn != "plain"]


def assert_meets_the_bar(turns, with_ids):
    """`turns` are pairs of a family and the name of a set of calls."""
    judged = [
        (family, slip.text, result)
        for family, turn in turns
        for slip, result in benchmark.judged(family, benchmark.TURNS[turn], with_ids)
    ]
    assert [(family, text) for family, text, result in judged if result == "wrong"] == []
    count = Counter(result for _, _, result in judged)
    assert benchmark.meets_the_bar(count), benchmark.figures(count)


@pytest.mark.parametrize("with_ids", [False, True], ids=["text", "ids"])
@pytest.mark.sweep
def test_every_slip_of_every_family(with_ids):
    assert_meets_the_bar([(family, "plain") for family in benchmark.families()], with_ids)


@pytest.mark.sweep
def test_other_tools_and_values():
    """Each family gets one of the other sets of calls."""
    turns = [(family, random.Random(family).choice(OTHER_TURNS)) for family in benchmark.families()]
    assert {turn for _, turn in turns} == set(OTHER_TURNS)
    assert_meets_the_bar(turns, with_ids=False)


@pytest.mark.parametrize(
    ("count", "meets"),
    [
        ({"recovered": 70, "flagged": 29, "silent": 1}, True),
        ({"recovered": 69, "flagged": 31}, False),
        ({"recovered": 98, "silent": 2}, False),
        ({"recovered": 999, "wrong": 1}, False),
        ({}, False),
    ],
)
def test_the_bar(count, meets):
    assert benchmark.meets_the_bar(Counter(count)) == meets
