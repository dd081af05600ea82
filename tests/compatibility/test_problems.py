"""The pickled problems and the checkpoints of 0.2 still work."""

import gzip
import pickle
import shutil

import pytest

from convexdml import solve, verify
from tests.compatibility.problems import FOLDER, TOL, declare

NAMES = list(declare())
PUBLIC = ("Term", "Distances", "AllSimilarities", "Linear", "Hinge")


def stored(name):
    return pickle.loads(gzip.decompress((FOLDER / "solved.pickle.gz").read_bytes()))[name]


@pytest.mark.parametrize("name", NAMES)
def test_a_pickled_result_solves_its_pickled_problem(name):
    problem, result = stored(name)
    assert verify(problem, result, tol=TOL, reference=False).passed
    assert solve(problem).objective == pytest.approx(result.objective, rel=2e-4)


@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_a_checkpoint_survives_the_renaming_of_private_classes(name, is_pickled, tmp_path):
    problem = stored(name)[0] if is_pickled else declare()[name]
    for term in problem.terms:
        relations = [getattr(owner, "relation", term) for owner in (term, term.comparisons)]
        for part in (term, term.comparisons, term.loss, *relations):
            if type(part).__name__ not in PUBLIC:
                renamed = type("Renamed", (type(part),), {"__module__": "convexdml._moved"})
                object.__setattr__(part, "__class__", renamed)
                vars(part)["new_attribute"] = 1
    path = shutil.copy(FOLDER / f"{name}.checkpoint", tmp_path)
    result = solve(problem, tol=2 * TOL, checkpoint=path)
    assert (result.status, result.n_iter) == ("optimal", 0)
