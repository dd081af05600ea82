import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from convexdml import LRSML
from tests.estimators.catalogue import CONVEX, PAIRWISE, SINGLE, make


def quick(name):
    options = {"tol": 0.01 if name == "LRSML" else 0.05} if name in CONVEX else {}
    return make(name, **options | ({"n_pairs": 100} if name in PAIRWISE else {}))


def waived(estimator):
    if not isinstance(estimator, LRSML):
        return {}
    return {
        "check_class_weight_classifiers": (
            "class_weight weights the metric's loss and takes no dictionary: the vote of one "
            "nearest neighbour has no class prior to shift"
        )
    }


# The checks' data has equal rows, of which ITML is meant to warn.
@pytest.mark.filterwarnings("ignore:ITML dropped")
@parametrize_with_checks(
    [*map(quick, SINGLE), quick("MMC").set_params(diagonal=True)], expected_failed_checks=waived
)
def test_scikit_learn_check(estimator, check):
    check(estimator)
