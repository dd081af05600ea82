"""The one search, on folds whose scores are given."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from convexdml.estimators._learner_cv.candidates import Candidate
from convexdml.estimators._learner_cv.findings import candidate_table
from convexdml.selection._search import Gain, Score, Search
from convexdml.selection._splits import grouped_folds, stratified_folds

WEIGHTS = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5)
START = Candidate("nearest", "global", 1e-2)


@dataclass
class Fold:
    number: int
    items_of: object

    def score(self, candidate):
        items = self.items_of(self.number, candidate.weight)
        return Score(items.mean(), items, items)


def walked(items_of):
    with Search([Fold(number, items_of) for number in range(3)]) as search:
        return search.walk(START, "weight", WEIGHTS), search


@pytest.mark.parametrize(
    ("peak", "tried"), [(3e-4, [1e-2, 3e-2, 3e-3, 1e-3, 3e-4, 1e-4]), (1.0, [1e-2, 3e-2, 1e-1])]
)
def test_a_walk_goes_on_while_it_gains_and_no_further(peak, tried):
    best, search = walked(lambda fold, weight: np.full(3, -abs(np.log(weight / peak))))
    assert best.weight == min(peak, 0.1)
    assert [candidate.weight for candidate in search.scores] == tried


def walk_with_one_rival(gains, n_items):
    """Search three folds of rising ease, where one weight has these gains over all others."""

    def items_of(fold, weight):
        gain = gains[fold] + np.resize([0.1, -0.1], n_items)
        return 0.5 + 0.1 * fold + (weight == 3e-2) * gain

    best, search = walked(items_of)
    return best, pd.DataFrame(candidate_table(search, with_gamma=False)).iloc[1]


def test_a_hopeless_candidate_is_dropped_and_placed_behind_its_better():
    best, rival = walk_with_one_rival([-0.05] * 3, 200)
    assert (best.weight, rival.param_weight) == (1e-2, 3e-2)
    assert np.isnan([rival.split1_test_score, rival.split2_test_score]).all()
    assert rival.mean_test_score == pytest.approx(0.6 - 0.05)


@pytest.mark.parametrize(("first", "n_items"), [(-0.002, 200), (-0.05, 40)])
def test_a_candidate_goes_on_after_a_slight_loss_or_a_small_fold(first, n_items):
    best, rival = walk_with_one_rival([first, 0.1, 0.1], n_items)
    assert best.weight == 3e-2
    assert not np.isnan(rival.split2_test_score)


def test_a_gain_within_the_margin_leaves_the_simpler_candidate():
    assert walk_with_one_rival([0.001] * 3, 200)[0] == START


@pytest.mark.parametrize("n_items", [3, 10, 200])
def test_the_paired_test_is_students(n_items):
    for shift in np.linspace(0, 4, 30) / n_items**0.5:
        differences = shift + np.random.default_rng(0).normal(size=n_items)
        level = scipy.stats.ttest_1samp(differences, 0, alternative="greater").pvalue
        assert Gain.of(differences).exceeds(2) == (level < scipy.stats.norm.sf(2))


def test_classes_smaller_than_the_number_of_folds_are_dealt_too():
    classes = np.arange(24) // 2
    folds = stratified_folds(classes, 3, np.random.default_rng(0))
    assert np.bincount(folds).tolist() == [8, 8, 8]
    assert (folds[::2] != folds[1::2]).all()


def test_groups_of_unlike_size_give_folds_of_like_size():
    groups = np.r_[np.zeros(20), 1 + np.arange(40) // 2]
    folds = grouped_folds(groups, 3, np.random.default_rng(0))
    assert np.bincount(folds).tolist() == [20, 20, 20]
    assert pd.Series(folds).groupby(groups).nunique().max() == 1


def test_the_best_of_many_is_flattered_but_the_choices_of_other_items_are_not():
    rivals, own, crossed = [START._replace(weight=weight) for weight in range(1, 30)], [], []
    for seed in range(20):

        def noise(fold, weight, seed=seed):
            return np.random.default_rng([seed, fold, weight]).normal(size=30)

        with Search([Fold(number, noise) for number in range(3)]) as search:
            own.append(search.mean(search.best(rivals)))
            for choice, is_judged in search.cross_chosen(lambda part: part.best(rivals)):
                crossed.append(search.outcomes(choice)[is_judged].mean())
    assert abs(np.mean(crossed)) < 0.06 < 0.15 < np.mean(own)
