"""The built-in grammars: data only."""
