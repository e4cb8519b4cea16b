"""The stream, which walks the states of a compiled format over one turn. Start at stream.py."""
