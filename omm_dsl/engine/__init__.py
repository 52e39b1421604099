"""One round's work: weigh the coordinates, solve the game, draw, and settle."""
