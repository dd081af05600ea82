"""A record never finds itself, and `evaluate` scores a sample of many."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

RNG = np.random.default_rng(0)
NOISE = pd.DataFrame(RNG.normal(size=(300, 4)).round(4), columns=list("abcd"))
NOISE["kind"] = RNG.choice(list("xyz"), 300)


@pytest.fixture
def model(run):
    NOISE.to_csv("all.csv", index=False)
    run("fit all.csv --label kind --method gmml -o m")


def recall(run, arguments):
    return run(f"evaluate m {arguments} --json")["scores"]["recall_at_1"]["learned"]


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize("queries", ["all.csv", "copy.csv"])
def test_neighbors_of_the_gallery_itself_are_the_others(run, queries):
    shutil.copy("all.csv", "copy.csv")
    run(f"neighbors m {queries} --gallery all.csv -o both.csv")
    run("neighbors m all.csv -o one.csv")
    pd.testing.assert_frame_equal(pd.read_csv("both.csv"), pd.read_csv("one.csv"))


@pytest.mark.usefixtures("model")
def test_predicting_the_gallery_leaves_each_row_out(run):
    run("predict m all.csv --gallery all.csv -k 1 -o out.csv")
    out = pd.read_csv("out.csv")
    assert np.mean(out.prediction == out.kind) == pytest.approx(recall(run, "all.csv"))


@pytest.mark.usefixtures("model")
def test_evaluating_against_the_same_file_is_as_with_no_gallery(run):
    assert recall(run, "all.csv --gallery all.csv") == recall(run, "all.csv") < 0.45


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize("n_searched", [300, 200])
def test_queries_that_overlap_the_gallery_score_at_chance(run, n_searched):
    NOISE[:n_searched].to_csv("gallery.csv", index=False)
    NOISE[:99:-1].iloc[:, ::-1].to_csv("part.csv", index=False)
    assert recall(run, "part.csv --gallery gallery.csv") < 0.45


def test_sparse_rows_and_numbers_do_not_find_themselves(run):
    X, numbers = NOISE.iloc[:, :4].to_numpy(), np.random.default_rng(1).normal(size=300)
    dump_svmlight_file(X, pd.factorize(NOISE.kind)[0], "all.svm")
    run("fit all.svm --method gmml -o m")
    assert recall(run, "all.svm --gallery all.svm") < 0.45
    NOISE.drop(columns="kind").assign(size=numbers).to_csv("all.csv", index=False)
    run("fit all.csv --target size --set cv=2 -o sizes")
    scores = [
        run(f"evaluate sizes all.csv {g} --json")["scores"] for g in ("", "--gallery all.csv")
    ]
    assert scores[0] == scores[1]


def test_different_records_that_are_equal_by_chance_still_find_each_other(run):
    coarse = pd.DataFrame(np.random.default_rng(0).integers(2, size=(500, 7)), columns=[*"abcdefg"])
    coarse["kind"] = np.where(coarse.sum(axis=1) % 2, "odd", "even")
    coarse[:300].to_csv("old.csv", index=False)
    coarse[300:].to_csv("new.csv", index=False)
    run("fit old.csv --label kind --method gmml -o m")
    seen = coarse[300:].merge(coarse[:300].drop_duplicates())
    assert recall(run, "new.csv --gallery old.csv") >= len(seen) / 200


@pytest.mark.usefixtures("model")
def test_many_queries_are_sampled_and_search_all_rows(run, monkeypatch):
    for module in ("estimators._comparison", "cli._evaluate"):
        monkeypatch.setattr(f"convexdml.{module}.MOST_QUERIES", 50)
    twins = pd.concat([NOISE, NOISE.assign(a=NOISE.a + 1e-4)])
    twins.to_csv("twins.csv", index=False)
    found = run("evaluate m twins.csv --json")
    assert found["scored_on"].startswith("a sample of 50 of 600 rows")
    assert found["findings"]["n_queries"] == 50
    assert found["scores"]["recall_at_1"]["learned"] == 1
