"""The stream, which walks those states over one turn."""
