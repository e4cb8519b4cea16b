"""All that the project knows of JSON Schema. No other package follows a `$ref` or reads a `type`.

- `subschemas.py` resolves `$ref`, and walks over a schema.
- `types.py` says which types a place allows. The parser and the constraints both ask it.
- `validation.py` checks a call's arguments, for a strict parser.
- `patterns.py` reads a `pattern`.
- `features.py`, with `overlap.py`, finds what a back end would accept and then not enforce.
"""
