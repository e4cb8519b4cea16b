"""The DSL: text to an immutable format, and its checks. Private, but for `reasoning_parsers.Grammar`."""
