"""The pandas scalars that turn up as labels. pandas is imported only to read one back."""

import sys
from typing import Any

from convexdml.storage._archive import UnreadableError


def pandas_fields(value: Any) -> tuple[str, dict[str, Any]] | None:
    """Return the name and the fields of a pandas scalar, or None for anything else."""
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return None
    if value is pandas.NA or value is pandas.NaT:
        return "pandas.NA" if value is pandas.NA else "pandas.NaT", {}
    if isinstance(value, pandas.Interval):
        return "pandas.Interval", {"left": value.left, "right": value.right, "closed": value.closed}
    if isinstance(value, pandas.Period):
        return "pandas.Period", {"ordinal": value.ordinal, "freq": value.freqstr}
    if isinstance(value, pandas.Timestamp):
        return "pandas.Timestamp", {"text": value.isoformat()}
    if isinstance(value, pandas.Timedelta):
        return "pandas.Timedelta", {"text": value.isoformat()}
    return None


def build_pandas(name: str, fields: dict[str, Any]) -> Any:
    """Return the scalar that `pandas_fields` took apart."""
    try:
        import pandas
    except ImportError:
        raise UnreadableError(f"holds a {name}. Install pandas to load it.") from None
    builders: dict[str, Any] = {
        "pandas.NA": lambda: pandas.NA,
        "pandas.NaT": lambda: pandas.NaT,
        "pandas.Interval": pandas.Interval,
        "pandas.Period": pandas.Period,
        "pandas.Timestamp": lambda text: pandas.Timestamp(text),
        "pandas.Timedelta": lambda text: pandas.Timedelta(text),
    }
    return builders[name](**fields)
