"""The sizes past which a model's text is refused. docs/language.md lists them."""

MAX_FILE_SIZE = 10_000_000
MAX_STATEMENT_TOKENS = 300_000
MAX_NAME_LENGTH = 500
# Pickling recurses about four levels for each level of an expression.
MAX_NESTING = 100
MAX_EXPANDED_NESTING = 300
MAX_FAMILY_SIZE = 100_000
# The names, numbers and operators that all families together may expand to.
MAX_FAMILY_NODES = 1_000_000
MAX_EXPONENT = 10_000
MAX_MASS_ACTION_ORDER = 100
MAX_PROBLEMS = 50
