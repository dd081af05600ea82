import numpy as np
import pytest
import scipy.stats

from convexdml.selection._verdict import Trial, judge

LABELS = np.array(["no"] * 80 + ["yes"] * 20)


def hits(n_common, n_rare):
    return np.r_[np.arange(80) < n_common, np.arange(20) < n_rare].astype(float)


def judged(learned, euclidean, **more):
    outcomes = {"guess": hits(80, 0), "euclidean": euclidean, "learned": learned, **more}
    trial = Trial({"knn_accuracy": outcomes}, LABELS, np.ones(100))
    return judge(trial, "knn_accuracy", is_learned=True)


def test_the_standard_error_is_that_of_the_paired_gain():
    learned, standardized = hits(78, 18), hits(70, 10)
    found = judged(learned, hits(40, 5), standardized=standardized)
    score = found["scores"]["knn_accuracy"]
    assert score["standard_error"] == pytest.approx(scipy.stats.sem(learned - standardized))
    assert found["verdict"].startswith("Learning helped: k-NN accuracy is 0.960, against 0.800")


def test_beating_only_the_raw_metric_is_no_help():
    assert not judged(hits(78, 18), hits(40, 5), standardized=hits(78, 17))["helped"]


def test_beating_the_plain_metric_but_not_the_guess_is_no_help():
    assert "did not help" in judged(hits(76, 1), hits(55, 1))["verdict"]


def test_a_gain_in_the_rare_class_alone_is_called_that():
    assert "rarer classes only: balanced accuracy" in judged(hits(66, 15), hits(76, 3))["verdict"]


def test_errors_of_a_number_are_in_its_unit():
    numbers = np.arange(10.0)
    outcomes = {"guess": np.zeros(10), "euclidean": np.full(10, 0.5), "learned": np.full(10, 0.875)}
    found = judge(Trial({"r2": outcomes}, numbers, np.ones(10), 8.0), "r2", is_learned=True)
    assert found["errors"]["8 to 9"] == {"rows": 2, "plain": 2.0, "learned": 1.0}
