"""All that the project knows of JSON Schema. No other package follows a `$ref` or reads a `type`.

- `subschemas.py` resolves `$ref`, and walks over a schema.
- `types.py` says which types a place allows. The parser and the constraints both ask it.
- `validation.py` checks a call's arguments, for a strict parser.
- `patterns.py` takes a regex apart, `regexes.py` makes a tree of it, and `strings.py` adds a string's other limits.
- `features.py`, with `overlap.py`, finds what a back end would not enforce.
- `rewriting.py` makes a back end read a schema as it is meant, and `relaxing.py` leaves out what it would not enforce.
"""
