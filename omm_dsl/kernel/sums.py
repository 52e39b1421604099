"""Add up the averages that are only reported, such as a `track`. They move no weight."""

from __future__ import annotations

import math

import numpy as np

from omm_dsl.kernel.accounts import find_block
from omm_dsl.kernel.arrays import Blocks, record
from omm_dsl.kernel.jit import Packed, entry, unpack

# For `jit.entry`: what users are told is being compiled.
PIECE = "the sums of the certificate"
# One coordinate's sums.
#   rounds, undefined: the rounds that counted, in which its expression had a value or had none.
#   total, squares, largest: the values' sum, their sum of squares, and their largest size.
#   right: for a comparison, the sum of its right side.
SUM = record("rounds total undefined squares largest right")
# A line to add up, with the rows of the table that hold its gate, amount and right side.
SUMMAND = record(integers="line gate amount right")
# A round in which a family is open, and the coordinate that line 0 would then have.
OPENED = record(integers="round_number first")


@entry
def add_up(
    packed_blocks: Packed[Blocks],
    spans: np.ndarray,
    summands: np.ndarray,
    selectors: np.ndarray,
    table: np.ndarray,
    sums: np.ndarray,
    opened: np.ndarray,
) -> None:
    """Add some rounds to the `sums`. A round is a column of `table`, and a row of `selectors`.

    `spans` has the range of each family's `summands`. `opened` is working memory, with an `OPENED`
    for each round. Each sum takes its rounds in order, so it does not depend on how they are cut
    into chunks.
    """
    blocks = unpack(packed_blocks)
    for number in range(len(blocks.families)):
        family = blocks.families[number]
        family_summands = summands[spans[number, 0] : spans[number, 1]]
        if not len(family_summands):
            continue
        # Which rounds are open is unpredictable, so they are listed first, without a branch.
        count = 0
        for round_number in range(table.shape[1]):
            first, is_open = find_block(blocks, number, selectors[round_number])
            opened[count].round_number = round_number
            opened[count].first = first - family.line
            count += is_open
        for place in range(count):
            round_number = opened[place].round_number
            first = opened[place].first
            for summand in family_summands:
                if table[summand.gate, round_number] > 0:
                    amount = table[summand.amount, round_number]
                    coordinate_sums = sums[first + summand.line]
                    if math.isnan(amount):
                        coordinate_sums.undefined += 1
                    else:
                        coordinate_sums.rounds += 1
                        coordinate_sums.total += amount
                        coordinate_sums.squares += amount * amount
                        coordinate_sums.largest = max(coordinate_sums.largest, abs(amount))
                        coordinate_sums.right += table[summand.right, round_number]
