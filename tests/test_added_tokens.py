import pytest

from reasoning_parsers.engine.tokens.added import AddedTokenSplitter

SPLITTER = AddedTokenSplitter(["<a>", "<a>b", "[.]", ""])


@pytest.mark.parametrize(
    ("text", "pieces"),
    [("", []), ("x<a>y", ["x", "<a>", "y"]), ("<a>b<a>", ["<a>b", "<a>"]), ("[x][.]", ["[x]", "[.]"])],
)
def test_the_longest_token_splits_the_text(text, pieces):
    assert SPLITTER.split(text) == pieces


@pytest.mark.parametrize(
    ("text", "pieces", "held"), [("x<a", ["x"], "<a"), ("x[.]", ["x", "[.]"], ""), ("[.]<x[", ["[.]", "<x"], "[")]
)
def test_the_start_of_a_token_is_held(text, pieces, held):
    assert SPLITTER.split_partial(text) == (pieces, held)


def test_tokens_are_replaced():
    assert SPLITTER.replace("a<a>a", str.upper) == "a<A>a"


def test_without_tokens_all_is_text():
    assert AddedTokenSplitter.of([]).split_partial("<a") == (["<a"], "")
