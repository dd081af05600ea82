"""Telling a table's ids and free text from its categories."""

import re

ID_WORDS = frozenset({"id", "uid", "uuid", "guid", "rowid", "userid"})
# With no more values than this, a column such as `store_id` is a category.
_FEW_IDS = 20
# Numbers and words with no more values than this are grades, such as 1, 2 and "3+".
FEW_GRADES = 12


def words_of(name: object) -> list[str]:
    """Return the lower-case words of a column's name, whether in snake case or camel case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(name))]


def is_named_id(name: object, n_distinct: int) -> bool:
    """Tell whether a column's name says that its many values are ids."""
    words = words_of(name)
    return n_distinct > _FEW_IDS and bool({*words[:1], *words[-1:]} & ID_WORDS)


def is_category(name: object, n_distinct: int, n_filled: int) -> bool:
    """Tell whether a column of text sorts rows into kinds, and does not name or describe each."""
    return 2 * n_distinct <= n_filled and not is_named_id(name, n_distinct)
