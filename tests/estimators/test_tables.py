"""Categories and gaps, the verdict, and the columns that matter."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from convexdml import GMML, MetricLearnerCV, export, load, verify
from convexdml.storage import restore_problem
from convexdml.tables import TableEncoder


def clients(n_rows, seed):
    """The class follows `plan` and `age` together. The other columns are noise."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "income": rng.normal(5e4, 1e4, n_rows),
            "plan": rng.choice(["Basic", "Plus", "Top Tier"], n_rows),
            "age": rng.uniform(20, 80, n_rows),
            "region": pd.Categorical(rng.integers(4, size=n_rows)),
            "is_new": pd.array(rng.random(n_rows) < 0.5, dtype="boolean"),
        }
    )
    y = np.where((table.plan == "Plus") ^ (table.age > 50), "stays", "leaves")
    table.loc[::9, ["income", "region", "is_new"]] = None
    return table, y


TABLE, Y = clients(150, 0)
NEW, NEW_Y = clients(150, 1)


def make(**options):
    return MetricLearnerCV(**{"cv": 2, "tol": 1e-2, "random_state": 0} | options)


@pytest.fixture(scope="module")
def fitted():
    return make().fit(TABLE, Y)


def test_a_raw_table_in_a_pipeline(fitted):
    pipeline = make_pipeline(make(), KNeighborsClassifier(3)).fit(TABLE, Y)
    assert pipeline.score(NEW, NEW_Y) > 0.9
    assert list(fitted.feature_names_in_) == list(TABLE.columns)
    assert fitted.verdict_.startswith("Learning helped")


def test_each_fold_encodes_its_own_training_rows(monkeypatch):
    sizes, learn = [], TableEncoder._learn
    monkeypatch.setattr(
        TableEncoder,
        "_learn",
        lambda own, cells: sizes.append(len(cells.numbers)) or learn(own, cells),
    )
    make().fit(TABLE, Y)
    assert sizes == [150, 75, 75]


def test_spellings_unseen_categories_and_gaps_at_query_time(fitted):
    def mapped(**cells):
        return fitted.transform(NEW.iloc[[1]].assign(**cells))

    np.testing.assert_array_equal(mapped(plan=" top  TIER"), mapped(plan="Top Tier"))
    np.testing.assert_array_equal(mapped(region=2.0), mapped(region="2"))
    np.testing.assert_array_equal(mapped(plan="Gold"), mapped(plan=None))
    np.testing.assert_allclose(mapped(age=np.nan), mapped(age=TABLE.age.median()))
    plans = [mapped(plan=plan).tobytes() for plan in ("Basic", "Plus", "Top Tier", "Gold")]
    assert len(set(plans)) == 4


def test_a_table_of_numbers_keeps_its_matrix_and_takes_later_gaps():
    numbers = TABLE[["age"]].assign(is_plus=(TABLE.plan == "Plus").astype(int))
    model = make().fit(numbers, Y)
    np.testing.assert_allclose(
        model.transform(numbers), numbers.to_numpy(float) @ model.components_.T
    )
    filled = numbers.assign(age=numbers.age.median())
    np.testing.assert_allclose(model.transform(numbers.assign(age=np.nan)), model.transform(filled))


def test_ids_and_free_text_are_named_and_set_aside(fitted):
    extra = {
        "ClientID": np.arange(150),
        "note": [f"call {row}" for row in range(150)],
        "blank": np.nan,
    }
    model = make().fit(TABLE.assign(**extra), Y)
    assert model.encoder_.set_aside_ == {"ClientID": "id", "note": "text", "blank": "empty"}
    np.testing.assert_array_equal(model.transform(NEW.assign(**extra)), fitted.transform(NEW))
    assert model.feature_importances_[5:].tolist() == [0] * 3


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_saved_without_pickle_and_verified(kernel, tmp_path):
    model = make(kernel=kernel).fit(TABLE, Y)
    model.save(tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), loaded := load(tmp_path / "model")):
        np.testing.assert_array_equal(copy.transform(NEW), model.transform(NEW))
        assert copy.held_out_ == model.held_out_
    assert verify(restore_problem(loaded, TABLE), loaded.result_, tol=1e-2, reference=False).passed


def test_a_stored_file_with_categories_and_a_kernel_goes_on_working():
    model = load(Path(__file__).parents[1] / "storage" / "tables" / "format_1.cdml")
    voter = KNeighborsClassifier(3).fit(model.transform(TABLE), Y)
    assert voter.score(model.transform(NEW), NEW_Y) > 0.85
    assert verify(restore_problem(model, TABLE), model.result_, tol=1e-2, reference=False).passed


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(age=["old", *TABLE.age[1:]]), "Row 0, column 'age': 'old' is not a finite"),
        (TABLE.assign(age=[np.inf, *TABLE.age[1:]]), "Row 0, column 'age': 'inf'"),
        (TABLE.assign(plan=[[1]] * 150), "'plan' must hold one value a cell"),
        (pd.DataFrame({"name": [f"n{row}" for row in range(150)]}), "no column of numbers"),
    ],
)
def test_a_bad_table_names_its_cause(table, message):
    with pytest.raises(ValueError, match=message):
        make().fit(table, Y)


def test_what_needs_vectors_says_why(fitted):
    assert not hasattr(fitted, "components_")
    for ask in (MetricLearnerCV.get_metric, export.to_matrix):
        with pytest.raises(ValueError, match="encodes its table"):
            ask(fitted)
    with pytest.raises(ValueError, match="feature names"):
        fitted.transform(NEW.drop(columns="plan"))
    assert fitted.pair_distance(NEW, NEW).max() == 0


def test_a_category_is_one_column_and_noise_ranks_last(fitted):
    importances = pd.Series(fitted.feature_importances_, TABLE.columns)
    assert importances[["plan", "age"]].min() > 5 * importances.drop(["plan", "age"]).max()
    selector = SelectFromModel(fitted, prefit=True).set_output(transform="pandas").fit(TABLE, Y)
    assert list(selector.transform(NEW).columns) == ["plan", "age"]
    selector = SelectFromModel(make()).set_output(transform="pandas").fit(TABLE, Y)
    assert list(selector.transform(NEW.dropna()).columns) == ["plan", "age"]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_of_very_many_columns_the_informative_are_tried(kernel):
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    rows = rng.random((60, 1300)) * (rng.random((60, 1300)) < 0.01)
    rows[:, 1234] = y
    model = make(kernel=kernel).fit(scipy.sparse.csr_array(rows), y)
    assert model.feature_importances_.argmax() == 1234


def test_the_verdict_has_the_figures_of_the_folds():
    rng, y = np.random.default_rng(0), (np.arange(120) % 4 == 0).astype(int)
    X = rng.normal(size=(120, 3)) * [1, 100, 100] + np.outer(y, [2, 0, 0])
    splits = list(StratifiedKFold(2).split(X, y))
    model = make(cv=splits).fit(X, y)
    votes = np.empty((2, 120))
    for train, test in splits:
        for found, rows in zip(votes, (X, X / X[train].std(axis=0)), strict=True):
            found[test] = KNeighborsClassifier(3).fit(rows[train], y[train]).predict(rows[test])
    accuracy, balanced = map(model.held_out_["scores"].get, ("knn_accuracy", "balanced_accuracy"))
    assert (accuracy["guess"], balanced["guess"]) == (0.75, 0.5)
    assert accuracy["standardized"] == pytest.approx(np.mean(votes[1] == y))
    assert balanced["euclidean"] == pytest.approx(balanced_accuracy_score(y, votes[0]))
    assert accuracy["gain"] == pytest.approx(model.best_score_ - accuracy["standardized"])
    assert model.held_out_["errors"]["1"]["plain"] == pytest.approx(np.mean(votes[1, y == 1] == 0))


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_labels_do_not_help(seed):
    model = make(random_state=seed).fit(TABLE, np.random.default_rng(seed).permutation(Y))
    assert "did not help" in model.verdict_
    assert not model.held_out_["helped"]


def test_a_verdict_on_few_components_gives_the_score_of_all_columns():
    rng = np.random.default_rng(0)
    y = np.arange(120) % 6
    X = 4 * np.eye(6)[y] + rng.normal(size=(120, 6))
    cut, whole = (MetricLearnerCV(n_components=k, random_state=0).fit(X, y) for k in (1, None))
    assert cut.held_out_["all_columns"] == pytest.approx(whole.euclidean_score_)
    assert cut.best_score_ < whole.euclidean_score_ - 0.1
    assert cut.verdict_.endswith(f"a k-NN accuracy of {whole.euclidean_score_:.3f}.")


@pytest.mark.parametrize("estimator", [make(), GMML(random_state=0)])
def test_a_table_of_numbers_with_an_id_keeps_its_matrix(estimator):
    table = TABLE[["age"]].assign(client_id=range(150), is_plus=TABLE.plan == "Plus")
    model, rows = estimator.fit(table, Y), table.to_numpy(float)
    mapped, distance = model.transform(table), pickle.loads(pickle.dumps(model.get_metric()))
    assert not model.components_[:, 1].any()
    np.testing.assert_allclose(mapped, rows @ model.components_.T)
    np.testing.assert_allclose(
        model.get_mahalanobis_matrix(), model.components_.T @ model.components_
    )
    apart = pytest.approx(np.linalg.norm(mapped[0] - mapped[1]))
    assert [distance(rows[0], rows[1]), model.pair_distance([rows[:2]])[0]] == [apart] * 2
