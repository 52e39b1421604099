"""The signal that a player has no move."""


class EmptySet(Exception):
    """A `where` leaves a player nothing to choose in this round."""
