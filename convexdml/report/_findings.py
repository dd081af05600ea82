"""The sections that say what the metric is good for: errors, neighbours and columns."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from convexdml._base.backend import Data, Floats, Indices, cast, to_dense, to_host
from convexdml._kernels.gallery import Gallery
from convexdml._kernels.nearest import nearest
from convexdml._supervision.labels import check_indicator, is_multilabel, label_array
from convexdml.estimators._base import MetricEstimator, mapping_of
from convexdml.estimators._comparison import compare, scoring_of
from convexdml.estimators._importance import Sample, column_importances
from convexdml.estimators._inputs import encoder_of
from convexdml.estimators._targets import marks_unlabeled
from convexdml.tables._names import as_frame, columns_named, is_frame

_MOST_ROWS, _MOST_MAPPED_NUMBERS, _SHUFFLED_ROWS = 3000, 2**24, 24_000
_MOST_COLUMNS, _COLUMNS_OF_AN_EXAMPLE, _N_EXAMPLES, _N_NEIGHBORS = 10, 4, 3, 3


class Bar(NamedTuple):
    """A figure, to be shown over a bar that has this share of the full length."""

    share: float
    figure: str


@dataclass(frozen=True, eq=False)
class Shown:
    """What the page is about. `rows` is X as numbers, and `row_names` is what to call each."""

    estimator: MetricEstimator
    X: Any
    rows: Data
    y: Any
    row_names: Sequence[object]

    @cached_property
    def labels(self) -> Any:
        if self.y is None:
            return None
        y = to_host(self.y)
        labels = check_indicator(y).toarray() if is_multilabel(y) else np.ravel(label_array(y))
        if len(labels) != self.rows.shape[0]:
            raise ValueError(f"y has {len(labels)} labels, but X has {self.rows.shape[0]} rows.")
        return labels

    @cached_property
    def sample(self) -> Indices:
        """Some of the rows that have a label, in a random order."""
        chosen = np.random.default_rng(0).permutation(self.rows.shape[0])
        if self.labels is not None and self.labels.ndim == 1:
            for marker in (np.nan, getattr(self.estimator, "unlabeled", None)):
                chosen = chosen[~marks_unlabeled(self.labels[chosen], marker)]
        most = _MOST_MAPPED_NUMBERS // mapping_of(self.estimator).width
        return chosen[: int(np.clip(most, 50, _MOST_ROWS))]

    @cached_property
    def importances(self) -> Floats | None:
        """The estimator's own or, failing that, those that the shown rows give."""
        own = getattr(self.estimator, "feature_importances_", None)
        if own is not None or self._coded is None:
            return own
        encoder = encoder_of(self.estimator)
        owners = np.arange(self.rows.shape[1]) if encoder is None else encoder.owners
        mapping, sample = mapping_of(self.estimator), Sample(self._numbers, self._coded)
        falls = column_importances(mapping, sample, None, owners, _SHUFFLED_ROWS)
        return np.maximum(np.pad(falls, (0, len(self._names) - len(falls))), 0)

    def scores(self) -> dict[str, Any] | None:
        """Judge the shown rows' search of each other, if any has a classmate to find."""
        if self._coded is not None:
            with suppress(ValueError):
                labels = self._coded if self._coded.dtype.kind == "f" else self.labels[self.sample]
                return compare(self.estimator, self._numbers, labels)
        return None

    def leading_columns(self) -> list[tuple[str, Bar]]:
        """Return the columns that matter most, each with its importance."""
        assert self.importances is not None
        top = max(self.importances.max(), 1e-3)
        listed = [(self._names[j], self.importances[j]) for j in self._leading[:_MOST_COLUMNS]]
        return [(name, Bar(fall / top, f"{fall:.3f}")) for name, fall in listed]

    def examples(self) -> tuple[Sequence[str], list[list[list[object]]]]:
        """Return a header, and for each of a few rows its own cells and its neighbours'."""
        mapped = mapping_of(self.estimator).transform(self._numbers)
        similarity = getattr(self.estimator, "similarity", None)
        columns = self._leading[:_COLUMNS_OF_AN_EXAMPLE]
        label = [] if self.labels is None else ["label"]
        header = ("row", "similarity" if similarity else "distance", *label, *self._names[columns])
        queries, parts = self._example_places(), []
        gallery = Gallery(mapped, similarity or "euclidean")
        count = min(_N_NEIGHBORS, len(mapped) - 1)
        rows, distances = nearest(gallery, mapped[queries], _N_NEIGHBORS, own=queries)
        measures = 0 - distances if similarity else np.sqrt(distances)
        for query, places, values in zip(
            queries, rows[:, :count], measures[:, :count], strict=True
        ):
            near = [(place, f"{value:.3g}") for place, value in zip(places, values, strict=True)]
            parts.append([self._describe(*entry, columns) for entry in [(query, ""), *near]])
        return header, parts

    def _example_places(self) -> Indices:
        """Prefer rows of different classes."""
        if self._coded is None or self._coded.dtype.kind != "i":
            return np.arange(min(_N_EXAMPLES, len(self.sample)))
        is_repeat = pd.Series(self._coded).duplicated().to_numpy()
        return np.argsort(is_repeat, kind="stable")[:_N_EXAMPLES]

    def _describe(self, place: int, measure: str, columns: Indices) -> list[object]:
        row = self.sample[place]
        encoder = encoder_of(self.estimator)
        if encoder is None or (encoder.keeps_columns and not is_frame(self.X)):
            cells = list(to_dense(self._numbers[[place]])[0, columns])
        else:
            cells = columns_named(as_frame(self.X), encoder.names_, columns).iloc[row].tolist()
        if self.labels is not None:
            label = self.labels[row]
            cells.insert(0, "+".join(map(str, np.flatnonzero(label))) if np.ndim(label) else label)
        return [self.row_names[row], measure, *map(_cell, cells)]

    @cached_property
    def _numbers(self) -> Data:
        return cast(self.rows[self.sample], "float64")

    @cached_property
    def _coded(self) -> Any:
        if self.labels is None or len(self.sample) < 2:
            return None
        labels = self.labels[self.sample]
        if scoring_of(self.estimator) == "r2":
            return labels.astype(np.float64)
        return labels if labels.ndim == 2 else pd.factorize(labels)[0]

    @cached_property
    def _names(self) -> Any:
        numbered = [f"column {j}" for j in range(self.estimator.n_features_in_)]
        return np.array(getattr(self.estimator, "feature_names_in_", numbered), dtype=object)

    @cached_property
    def _leading(self) -> Indices:
        if self.importances is None:
            return np.arange(len(self._names))
        return np.argsort(-self.importances, kind="stable")


def error_rows(
    errors: dict[str, dict[str, float]], *, is_number: bool
) -> list[tuple[str, float, Bar, Bar]]:
    """Return each class or range, its size, and the best plain and the learned metric's errors."""
    top = max((max(e["plain"], e["learned"]) for e in errors.values()), default=0)

    def bar(error: float) -> Bar:
        if is_number:
            return Bar(error / (top or 1.0), _cell(float(f"{error:.3g}")))
        return Bar(error, f"{error:.1%}")

    return [(name, e["rows"], bar(e["plain"]), bar(e["learned"])) for name, e in errors.items()]


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.7g}" if isinstance(value, float | np.floating) else str(value)
