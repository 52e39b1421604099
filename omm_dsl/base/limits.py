"""The stated limits. Each is far above real use and keeps a mistake from exhausting the machine.

docs/limits.md says what each one counts, and what passes it.
"""

# The text of a spec
SPEC_CHARACTERS = 500_000
TOKENS = 100_000
NESTING = 60
EXPANDED_NESTING = 150  # with every `let` written out
NUMBER_DIGITS = 300  # of an exact numerator or denominator

# What it compiles to
SET_SIZE = 100_000
COORDINATES = 5_000_000
INSTANCES = 100_000  # index tuples of one statement or sum
JOINT_VALUES = 100_000  # combinations of finite variables' values that must be listed
SEARCHED_VALUES = 20_000_000  # values tried to find the combinations that a `where` allows
SUBGAMES = 256
TERMS = 200_000  # of one coordinate, once expanded
DEGREE = 8  # of a polynomial in an outcome
ENTRIES_OF_POINTS = 20_000_000  # means under `abs`, `max`, `min` and `norm` in one requirement
WORK = 5_000_000  # steps of the compiler

# Estimates
ESTIMATES = 1_000
FEATURES = 2_000_000
CATEGORIES = 100_000  # that get coefficients of their own, in one estimate
ALL_CATEGORIES = 2_000_000  # the same, in all estimates together

# A running learner
STAKES = 5_000_000  # one for each coordinate that each waiting play can move
WAITING_NUMBERS = 100_000_000  # the contexts, actions and estimates of waiting plays
STATE_BYTES = 4_000_000_000  # of a saved state, unpacked
TRACED_NUMBERS = 20_000_000  # rounds times coordinates
RESPONSES_PER_ROUND = 1_000  # responses that one round may try
