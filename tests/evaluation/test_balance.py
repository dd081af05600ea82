import numpy as np
import pytest
from scipy import sparse

from convexdml.evaluation import balance_score, compactness, imbalance_factor, split_by_frequency


def test_frequent_means_above_the_threshold():
    split = split_by_frequency(np.repeat(["c", "b", "a"], [1001, 1000, 1]))
    assert (split.frequent.tolist(), split.infrequent.tolist()) == (["c"], ["a", "b"])
    split = split_by_frequency([[1, 1, 0], [0, 1, 0]], threshold=1)
    assert (split.frequent.tolist(), split.infrequent.tolist()) == ([1], [0, 2])


def test_ratios():
    assert balance_score(frequent_auc=0.8, infrequent_auc=0.6) == pytest.approx(0.25)
    assert balance_score(frequent_auc=0.5, infrequent_auc=0.6) == pytest.approx(0.2)
    assert compactness(0.9, 30) == pytest.approx(0.03)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, sparse.csc_matrix])
def test_imbalance_factor(container):
    rows = container([[-1, 0], [1, 0], [0, 2], [6, 0]])
    assert imbalance_factor(rows, list("aabc")) == pytest.approx(40 / 4)
    assert imbalance_factor(rows, np.eye(4)[[0, 0, 1, 3]]) == pytest.approx(40 / 4)
    assert imbalance_factor(container([[-1], [1], [0], [6]]), list("aabc")) == np.inf


def test_imbalance_factor_resolves_close_means():
    assert imbalance_factor([[0], [1e-9], [1], [2], [3]], range(5)) == pytest.approx(9e18)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: imbalance_factor([[0], [1]], [0, 0]), "one class"),
        (lambda: balance_score(frequent_auc=0, infrequent_auc=0.5), "frequent_auc is 0"),
        (lambda: balance_score(frequent_auc=0.5, infrequent_auc=np.nan), "infrequent_auc"),
        (lambda: compactness(0.5, 0), "n_components"),
        (lambda: split_by_frequency([0, 1], threshold=-1), "threshold"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
