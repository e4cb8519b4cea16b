"""The slips that the value readers mend (rule 31), each as the phrase that a problem shows."""

TRAILING_COMMA = "a trailing comma"
MISSING_COMMA = "a missing comma"
DOUBLED_BRACES = "doubled braces"
PYTHON_SPELLING = "Python's spelling"
UNKNOWN_ESCAPE = "an unknown escape"
DOUBLED_QUOTE = "a doubled quote"
MISSING_QUOTE = "a missing quote"
