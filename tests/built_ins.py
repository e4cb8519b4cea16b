"""The built-in families, for the tests that run over all of them."""

from reasoning_parsers import registry
from reasoning_parsers.grammar.alternatives import serves
from reasoning_parsers.grammar.files import built_in_files, format_of


def calls_any_tool(grammar):
    """False for a family with no calls, or whose calls have a fixed name: test_grammar_features.py has those."""
    return bool(grammar.tool_names) and serves(format_of(grammar, {}).calls, "any", ())


def tool_families():
    """Each grammar that can call any tool, by its own name."""
    return {grammar.name: grammar for grammar in map(registry.built_in, built_in_files()) if calls_any_tool(grammar)}
