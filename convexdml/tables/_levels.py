"""The levels of a category or a label, and which spellings are one level."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from convexdml._base.backend import Indices
from convexdml.tables._numbers import MISSING_MARKS
from convexdml.tables._readers.table import Column

# Among numbers these mark a gap, but among words they are ordinary ones.
_GAPS = MISSING_MARKS - {"none", "-", "--", ".", "missing"}
_WHOLE = re.compile(r"^\+?(-?[0-9]+)(?:[.,]0{1,2})?$")
# A spelling this many times rarer than a look-alike is a slip. Codes such as Aa and aa differ in
# their case on purpose, so they must be rarer still.
_RARER_WORD, _RARER_CODE = 4, 100
# Levels with too few rows to learn from are left out, but never more than this share of the rows.
_MOST_LEFT_OUT = 0.05


class Levels(NamedTuple):
    """A column as its distinct spellings, and each row's place among them."""

    codes: Indices
    spellings: list[str]

    @classmethod
    def of(cls, column: Column) -> Self:
        """Read a column. 7, +7 and 7.0 are alike, as are composed accents, and a gap is empty."""
        try:
            codes, cells = pd.factorize(column)
        except TypeError:
            codes, cells = pd.factorize(column.map(str, na_action="ignore"))
        tidy = [_tidy(cell) for cell in cells.tolist()] + [""] * bool((codes < 0).any())
        places = {spelling: place for place, spelling in enumerate(dict.fromkeys(tidy))}
        return cls(np.array([places[spelling] for spelling in tidy])[codes], list(places))

    def counts(self) -> Counter[str]:
        """Return the number of rows of each spelling that has any."""
        counts = np.bincount(self.codes, minlength=len(self.spellings)).tolist()
        return +Counter(dict(zip(self.spellings, counts, strict=True)))

    def usual_spellings(self, kept: Sequence[str] = ()) -> dict[str, str]:
        """Map each spelling to its level, which for a gap that is not `kept` is empty."""
        counts, commonest, levels = self.counts(), dict[str, str](), {}
        for spelling, count in counts.most_common():
            if _is_gap(spelling) and spelling not in kept:
                levels[spelling] = ""
                continue
            usual = commonest.setdefault(key := _loosely(spelling), spelling)
            is_code = len(set(key)) < 3 or len(key) == 2 * len(set(key))
            ratio = _RARER_CODE if is_code and count > 1 else _RARER_WORD
            levels[spelling] = usual if count * ratio <= counts[usual] else spelling
        return levels

    def common_and_rare(self, least: int) -> tuple[list[str], list[str]]:
        """Return the levels with about `least` rows or more, commonest first, and the others."""
        usual, counts = self.usual_spellings(), Counter[str]()
        for spelling, count in self.counts().items():
            counts[usual[spelling]] += count
        most = _MOST_LEFT_OUT * len(self.codes)
        while least > 2 and sum(count for count in counts.values() if count < least) > most:
            least -= 1
        ranked = counts.most_common()
        return [k for k, n in ranked if n >= least], [k for k, n in ranked if n < least]

    def places_in(self, levels: list[str]) -> Indices:
        """Return each row's place among a fit's levels, or -1. A look-alike stands in."""
        exact = {level: place for place, level in enumerate(levels)}
        # A program that reads 00501 as a number loses the zeros.
        loose = {_loosely(level).lstrip("0") or level: exact[level] for level in levels[::-1]}

        def find(spelling: str) -> int:
            key = _loosely(spelling)
            if _is_gap(spelling):
                return exact.get(spelling.casefold(), exact.get("", -1))
            return exact.get(spelling, loose.get(key.lstrip("0") or spelling, -1))

        return np.array([find(spelling) for spelling in self.spellings])[self.codes]

    def is_gap(self) -> np.ndarray:
        """Tell of each row whether it has no level."""
        return np.array([_is_gap(spelling) for spelling in self.spellings])[self.codes]


def plain_text(column: Column) -> Column:
    """Return the cells as `Levels` spells them."""
    codes, spellings = Levels.of(column)
    return pd.Series(pd.array(spellings, "string[pyarrow]")[codes], column.index, name=column.name)


def _tidy(cell: object) -> str:
    return _WHOLE.sub(r"\1", unicodedata.normalize("NFC", " ".join(str(cell).split())))


def _loosely(spelling: str) -> str:
    return _tidy(unicodedata.normalize("NFKC", spelling).casefold().rstrip("."))


def _is_gap(spelling: str) -> bool:
    # No program writes a gap as Na, Nan or Null, which are sodium and names.
    return spelling.lower() in _GAPS and not (spelling.isalpha() and spelling.istitle())
