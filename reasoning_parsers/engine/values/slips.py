"""The slips that the value readers mend (rule 31), each as the phrase that a problem shows."""

TRAILING_COMMA = "a trailing comma"
MISSING_COMMA = "a missing comma"
DOUBLED_BRACES = "doubled braces"
VALUE_BRACKET = "a value's last bracket"
PYTHON_SPELLING = "Python's spelling"
UNKNOWN_ESCAPE = "an unknown escape"
DOUBLED_QUOTE = "a doubled quote"
MISSING_QUOTE = "a missing quote"

# A problem's text is also how a slip is known to have been reported, so those that several readers mend stand here.
REPEATED_OPENER = "a value's repeated opener counts once"
MISSING_CLOSER = "a value's missing closer is supplied"


def mended(slip: str) -> str:
    return f"{slip} is mended"
