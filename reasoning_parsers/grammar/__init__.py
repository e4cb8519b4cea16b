"""The DSL: text to an immutable format, and its checks. Private, but for `reasoning_parsers.Grammar`.

    syntax       text -> statements, whose bodies are trees of `expressions`
    files        follows `use`, and runs the next three steps for each way that the conditions can fall
    rules        writes each reference out; `settings` and `ids` read the `%settings`
    format       rules and settings -> a `Format`
    checks       refuses what is ambiguous, with `size_checks`, `call_checks` and `follow_sets`
    pairs        joins the reasoning half of one format to the tool half of another

`literals`, `alternatives`, `dialects` and `stops` answer questions about expressions for the rest of the package.
"""
