"""The DSL: text to an immutable shape, and its checks. Private, but for `reasoning_parsers.Grammar`."""
