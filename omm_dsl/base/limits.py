"""The stated limits. Each is far above real use and keeps a mistake from exhausting the machine."""

SPEC_CHARACTERS = 500_000
TOKENS = 100_000
NESTING = 60
EXPANDED_NESTING = 150
SET_SIZE = 100_000
COORDINATES = 5_000_000
ROWS = 100_000
JOINT_VALUES = 100_000
TERMS = 200_000
NUMBER_DIGITS = 300
DEGREE = 8
WORK = 5_000_000
