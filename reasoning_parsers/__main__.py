"""`python -m reasoning_parsers`."""

from .cli import main

if __name__ == "__main__":
    main(prog_name="reasoning-parsers")
