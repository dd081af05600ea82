"""Each variant of LRSML, against the default on the same splits."""

from collections.abc import Iterator

import pandas as pd

from verification.studies.reports import tables
from verification.studies.variants import DEFAULT


def variants(frame: pd.DataFrame) -> Iterator[str]:
    """Yield the validation accuracies, and their differences from the default."""
    setting = ["data", "per class"]
    is_default = frame["method"] == DEFAULT
    paired = frame.merge(frame[is_default], on=[*setting, "seed"], suffixes=("", " of default"))
    paired["gain"] = 100 * (paired["validation"] - paired["validation of default"])
    paired = paired[paired["method"] != DEFAULT]
    overall = paired.groupby(["method", "seed"], sort=False)["gain"].mean().reset_index()
    yield from ("## Validation accuracy", tables.pivot(frame, setting, "validation"))
    yield "## Points gained over the default"
    everything = pd.concat([paired, overall.assign(**{"data": "mean", "per class": "of all"})])
    yield tables.pivot(everything, setting, "gain", "+.1f")
    yield tables.shortfalls(frame)
