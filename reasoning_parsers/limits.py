"""Every limit on grammars, schemas and model output. docs/behaviour.md says what happens past each."""

WORD_LENGTH = 512  # a name, id or key
NUMBER_LENGTH = 16_384  # in Python or brace notation, where a number is withheld until it ends
NESTING = 200  # of a call's arguments
MARKER_REPEATS = 8  # of a loop that holds only markers: it is withheld as a whole
REPAIR_LOOKAHEAD = 512  # characters in which a slip must be confirmed
FAILED_REPAIRS = 200  # in one turn, after which no more are tried
SEARCH_PASSES = 4  # over the output, by searches that go past the end of their value
SPAN_BACKTICKS = 16  # around a quoted closer, which is withheld until they have come
NESTED_DRAFTS = 8  # unfinished calls in reasoning or code that each begin inside the one before

LEARNED_BYTES = 20_000_000  # in all caches of deltas and of tokens' texts together
COMPILED_BYTES = 20_000_000  # in the states and patterns of all formats together

GRAMMAR_CHARACTERS = 65_536
GRAMMAR_FILES = 64  # reached through `use`
GRAMMAR_NESTING = 40
GRAMMAR_ITEMS = 2_000  # once every rule is written out
GRAMMAR_STATES = 1_000
GRAMMAR_PATHS = 1_000  # through one rule: the engine writes them out, and a pattern may try each
GRAMMAR_PATH_LENGTH = 48  # in literals and holes: the engine recurses along it
GRAMMAR_READINGS = 10_000  # of one text by one rule's markup: a pattern that fails has tried them all
GRAMMAR_CONDITIONS = 6
LITERAL_LENGTH = 128
ANCHOR_SPELLINGS = 32  # of one anchor of a response template
ANCHOR_GROUPS = 64

SCHEMA_INDIRECTION = 32  # $ref, anyOf, oneOf and allOf, followed to find one value's type
SCHEMA_COUNT = 10_000_000  # any count or length in a constraint: no output reaches a maximum above it
SCHEMA_ITEMS = 50_000  # all `minItems` and `maxItems` of one constraint together, since llguidance writes them out
SCHEMA_PATTERN_LENGTH = 20_000
SCHEMA_PATTERN_NESTING = 50
SCHEMA_PATTERN_SECONDS = 2.0  # to take a request's regex apart, or to try a part of it
VALIDATION_SECONDS = 2.0  # of CPU time, to check all the calls of a turn against their schemas
