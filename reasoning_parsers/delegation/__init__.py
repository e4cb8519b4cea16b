"""A full parser around a hand-written reasoning parser. Private, but for `reasoning_parsers.DelegatingParser`."""
