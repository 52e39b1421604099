"""Compare *labels*, the texts that name categories, and encode them as floats.

The kernel's arrays hold only floats, so a label stands there as a *code*. `text_code` and
`numeral_code` are far larger than any measurement, so that labels and numbers can share a column.
"""

from __future__ import annotations

import hashlib
import math
import re
import zlib
from typing import Any
from unicodedata import normalize

import numpy as np

# The smallest `text_code`.
LEAST_CODE = 2.0**700
# A `numeral_code` is the number times this factor.
NUMERAL_FACTOR = 2.0**800
# The `numeral_code` of 0, which is the smallest in size.
LEAST_NUMERAL = 2.0**710
_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
# A decimal number. Not "01.5", whose leading zero suggests an identifier, nor "1,000", whose mark
# may separate thousands.
_DECIMAL = re.compile(r"(-?(?:0|[1-9]\d*))[.,](?!\d{3}$)(\d+)")


def plain_text(text: str) -> str:
    """Return text without invisible differences, in how an accent or a space is stored."""
    if text.isascii():
        return text
    return normalize("NFC", text).replace("\xa0", " ").replace("\u202f", " ")


def canonical_label(label: str) -> str:
    """Return one spelling for all the ways in which programs write a value: 1 for True and 1.0.

    Spellings that may be different labels stay apart: 007 and 7, or the versions 1.1 and 1.10.
    """
    if match := _DECIMAL.fullmatch(label):
        whole, fraction = match.groups()
        label = f"{whole}.{fraction}" if fraction.strip("0") else whole
    return "0" if label == "-0" else _TRUTHS.get(label.lower(), label)


def text_code(text: str) -> float:
    """Return the code of a text. Its last 32 bits are a hash of the text's `canonical_label`."""
    return LEAST_CODE * (1 + zlib.crc32(ascii(canonical_label(text)).encode()) / 2**52)


def numeral_code(number: float) -> float:
    """Return the code of a label that is spelt as a number, such as the shop 12.

    The number can be read back from it. One that is too large or too small stands for itself.
    """
    if not number:
        return LEAST_NUMERAL
    return number * NUMERAL_FACTOR if 1e-20 < abs(number) < 1e60 else number


def without_numeral_codes(numbers: np.ndarray) -> np.ndarray:
    """Return the numbers, with each `numeral_code` among them turned back into its number."""
    plain = np.where(abs(numbers) > LEAST_NUMERAL, numbers / NUMERAL_FACTOR, numbers)
    return np.where(numbers == LEAST_NUMERAL, 0.0, plain)


def exact_code(text: str | None) -> float:
    """Return a whole number that stands for this exact spelling, or NaN for a blank.

    It is a hash of 53 bits, so two given texts share it with a chance of 1e-16.
    """
    if text is None:
        return math.nan
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return float(int.from_bytes(digest) >> 11)


def is_positional(index: Any) -> bool:
    """Whether an index is pandas' default one, which only counts the rows."""
    is_range = type(index).__name__ == "RangeIndex"
    return is_range and range(index.start, index.stop, index.step) == range(len(index))
