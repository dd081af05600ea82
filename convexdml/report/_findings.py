"""The sections that say what the metric is good for: errors, neighbours and columns."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from convexdml._base.backend import Data, Floats, Indices, cast, to_dense, to_host
from convexdml._base.html import Markup, table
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

    def column_table(self) -> Markup:
        assert self.importances is not None
        top = max(self.importances.max(), 1e-3)
        listed = [(self._names[j], self.importances[j]) for j in self._leading[:_MOST_COLUMNS]]
        rows = [(name, bar(fall / top, f"{fall:.3f}")) for name, fall in listed]
        return table(rows, ("column", "fall in the score"))

    def examples(self) -> Markup:
        """Return a table for each of a few rows, with its nearest others."""
        mapped = mapping_of(self.estimator).transform(self._numbers)
        similarity = getattr(self.estimator, "similarity", None)
        columns = self._leading[:_COLUMNS_OF_AN_EXAMPLE]
        label = [] if self.labels is None else ["label"]
        header = ("row", "similarity" if similarity else "distance", *label, *self._names[columns])
        queries, parts = self._example_places(), []
        gallery, count = (
            Gallery(mapped, similarity or "euclidean"),
            min(_N_NEIGHBORS, len(mapped) - 1),
        )
        rows, distances = nearest(gallery, mapped[queries], _N_NEIGHBORS, own=queries)
        measures = 0 - distances if similarity else np.sqrt(distances)
        for query, places, values in zip(
            queries, rows[:, :count], measures[:, :count], strict=True
        ):
            near = [(place, f"{value:.3g}") for place, value in zip(places, values, strict=True)]
            parts.append([self._describe(*entry, columns) for entry in [(query, ""), *near]])
        return table(parts, header, grouped=True)

    def _example_places(self) -> Indices:
        """Prefer rows of different classes."""
        if self._coded is None or self._coded.dtype.kind != "i":
            return np.arange(min(_N_EXAMPLES, len(self.sample)))
        return np.argsort(pd.Series(self._coded).duplicated().to_numpy(), kind="stable")[
            :_N_EXAMPLES
        ]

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


def error_table(errors: dict[str, dict[str, float]], *, is_number: bool) -> Markup:
    """Return the errors of the best plain metric and of the learned one, by class or range."""
    top = max(max(e["plain"], e["learned"]) for e in errors.values()) if is_number else 1.0
    show = (lambda error: _cell(float(f"{error:.3g}"))) if is_number else "{:.1%}".format
    rows = [
        (
            name,
            f"{e['rows']:,}",
            *(bar(e[k] / (top or 1.0), show(e[k])) for k in ("plain", "learned")),
        )
        for name, e in errors.items()
    ]
    return table(rows, ("range" if is_number else "class", "rows", "best plain", "learned"))


def bar(share: float, figure: str) -> Markup:
    """Return a number of our own over a bar of that length."""
    return Markup(f'<span class="bar" style="--share:{share:.1%}">{figure}</span>')


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.7g}" if isinstance(value, float | np.floating) else str(value)
