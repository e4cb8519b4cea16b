"""What the engine does with token ids.

- `vocabulary` reads the bytes of each token from a tokenizer, and `added` finds its added tokens in text.
- `marks` rewrites a format and decodes ids, so that an added token differs from the same characters in ordinary ones.
- `alignment` turns a detokenizer's text and ids into that marked text, delta by delta.
- `decoding` gives the marked text of ids that come with no text, and counts its spans in tokens.
- `reasoning_end` answers at each step whether new tokens end reasoning, and `history` reads all the ids of a turn.
- `reasoning_markers` gives the markers of reasoning as text, for servers that search for them.
"""
