"""Folds of pairs or triplets whose two sides share no row, where enough tuples are left."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from convexdml._base.backend import Indices
from convexdml.selection._splits import stratified_folds

N_FOLDS = 3
_MOST_TRAINING, _MOST_HELD_OUT = 20_000, 3000
# Leaving out the tuples that straddle a fold is worth it if this many of each sign stay held out.
_LEAST_HELD_OUT = 50
# With fewer groups than this, to hold one out would ask about new classes, and not new rows.
_LEAST_GROUPS = 50


class TupleFold(NamedTuple):
    """Positions of tuples."""

    training: Indices
    held_out: Indices


def tuple_folds(
    tuples: Indices, signs: Indices, n_folds: int, rng: np.random.Generator
) -> list[TupleFold]:
    """Return folds, or none if there are too few tuples. Every triplet has the sign +1."""
    for folds, least in _ways_to_split(tuples, signs, n_folds, rng):
        usable: list[TupleFold] = []
        for training, held_out in folds:
            fold = TupleFold(
                _some(training, _MOST_TRAINING, rng), _some(held_out, _MOST_HELD_OUT, rng)
            )
            if all(np.isin(signs, signs[side]).all() for side in fold):
                usable.append(fold)
            held = signs[np.concatenate([np.zeros(0, int), *(fold.held_out for fold in usable)])]
            fewest = min(np.sum(held == sign) for sign in np.unique(signs))
            if len(held) >= _MOST_HELD_OUT and fewest >= _LEAST_HELD_OUT:
                break
        if fewest >= least:
            return usable
    return []


def _ways_to_split(
    tuples: Indices, signs: Indices, n_folds: int, rng: np.random.Generator
) -> Iterator[tuple[Iterator[TupleFold], int]]:
    """Yield sets of folds, the strictest first, each with the held-out tuples that it needs."""
    n_rows = int(tuples.max()) + 1
    linked = _components(tuples, n_rows)[tuples[:, 0]]
    if np.bincount(linked).max() <= len(tuples) / n_folds:
        yield _folds(_deal(linked, signs, n_folds, rng)[:, None], n_folds), 2
    # Dissimilar rows link nearly everything, so only the similar ones are kept together.
    similar = _components(tuples[signs > 0, :2], n_rows)
    is_fine = np.bincount(similar).max() <= n_rows / _LEAST_GROUPS
    for groups in (similar, np.arange(n_rows))[0 if is_fine else 1 :]:
        of_rows = rng.permutation(groups.max() + 1)[groups] % n_folds
        yield _folds(of_rows[tuples], n_folds), _LEAST_HELD_OUT
    # Now rows are on both sides. Still, repeats of a pair and the triplets of an anchor are not.
    keys = np.sort(tuples, axis=1) if tuples.shape[1] == 2 else tuples[:, :1]
    alike = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    yield _folds(_deal(alike, signs, n_folds, rng)[:, None], n_folds), 2


def _components(tuples: Indices, n_rows: int) -> Indices:
    """Return each row's connected component, where a tuple links its rows."""
    ends = tuples[:, :-1].ravel(), tuples[:, 1:].ravel()
    graph = scipy.sparse.csr_array((np.ones(len(ends[0])), ends), shape=(n_rows, n_rows))
    return np.asarray(connected_components(graph, directed=False)[1])


def _deal(groups: Indices, signs: Indices, n_folds: int, rng: np.random.Generator) -> Indices:
    """Return each tuple's fold. Groups are dealt in turn, which evens out the signs."""
    groups = np.unique(groups, return_inverse=True)[1]
    return stratified_folds(np.bincount(groups, weights=signs), n_folds, rng)[groups]


def _folds(places: Indices, n_folds: int) -> Iterator[TupleFold]:
    """Yield folds, given the fold of each of a tuple's rows."""
    for fold in range(min(n_folds, int(places.max()) + 1)):
        inside = places == fold
        yield TupleFold(np.flatnonzero(~inside.any(axis=1)), np.flatnonzero(inside.all(axis=1)))


def _some(positions: Indices, most: int, rng: np.random.Generator) -> Indices:
    return positions if len(positions) <= most else np.sort(rng.choice(positions, most, False))
