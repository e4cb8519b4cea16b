"""Finds the parser names for a model, or drafts its grammar, by probing its chat template.

template.py      a template, from a tokenizer, its text or a GGUF file
sandbox.py       renders it, in a process of its own
observation.py   chooses the chats to render, and cuts the assistant's turn out of each
probes.py        those turns, and what a grammar makes of them
pieces.py        compares two texts tag by tag
ranking.py       the built-in grammars that read the turns back
draft.py         a grammar that is inferred from the turns, with draft_turn.py and draft_calls.py
outputs.py       the built-in grammars that read real outputs, where there is no template
"""
