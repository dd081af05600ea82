"""Categories, --target, and the commands neighbors and predict."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from convexdml import GMML, LRSML, MetricLearnerCV, load, predict
from convexdml._neighbors import search as _search

QUICK = "--set cv=2 --set tol=0.01"
FEATURES = ["area", "town", "age"]


def homes(n_rows, seed):
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(40, 200, n_rows).round(1), rng.integers(3, size=n_rows)
    return pd.DataFrame(
        {
            "id": [f"={seed}+{row:03}" for row in range(n_rows)],
            "area": area,
            "town": np.array(["Alt", "Berg", "None"])[town],
            "age": np.where(np.arange(n_rows) % 7, rng.uniform(0, 90, n_rows).round(1), np.nan),
            "price": (area * (1 + town) + rng.normal(0, 5, n_rows)).round(2),
            "kind": np.where(area * (1 + town) > 220, "dear", "cheap"),
        }
    )


OLD, NEW = homes(90, 0), homes(30, 1)


@pytest.fixture(autouse=True)
def _files(_own_folder, monkeypatch):
    OLD.to_csv("old.csv", index=False)
    NEW.drop(columns=["price", "kind"]).iloc[:, ::-1].to_csv("new.csv", index=False)
    monkeypatch.setattr(_search, "_ROWS_AT_A_TIME", 16)


@pytest.fixture
def classes(run):
    return run(f"fit old.csv --label kind --ignore price {QUICK} -o m --json")


def test_categories_are_used_unless_they_are_declined(run, classes):
    without = run("fit old.csv --label kind --no-categories --dry-run --json")["data"]
    assert without["set_aside"] == {"id": "id", "town": "text"}
    assert classes["data"]["features"] == FEATURES
    assert classes["data"]["set_aside"] == {"id": "id", "price": "ignored"}
    assert classes["scores"] == load("m").held_out_["scores"]
    assert classes["findings"]["verdict"] == load("m").verdict_


def test_predict_equals_the_pipeline(run, classes):
    run("predict m new.csv --gallery old.csv -k 5 -o out.csv")
    search = MetricLearnerCV(cv=2, tol=0.01, random_state=0)
    pipeline = make_pipeline(search, KNeighborsClassifier(5)).fit(OLD[FEATURES], OLD.kind)
    out = pd.read_csv("out.csv")
    assert list(out.columns) == ["age", "town", "area", "id", "prediction", "vote_share"]
    assert out.prediction.tolist() == pipeline.predict(NEW[FEATURES]).tolist()
    np.testing.assert_allclose(out.vote_share, pipeline.predict_proba(NEW[FEATURES]).max(axis=1))
    assert out.id[0] == "'=1+000"


def test_a_tied_vote_goes_to_the_nearer_neighbor(run, classes):
    pair = OLD.groupby("kind").head(1)
    pair.to_csv("pair.csv", index=False)
    pair.drop(columns="price").assign(area=pair.area + 0.1).to_csv("like.csv", index=False)
    run("predict m like.csv --gallery pair.csv -k 2 -o out.csv")
    out = pd.read_csv("out.csv")
    assert (out.prediction.tolist(), out.vote_share.tolist()) == (pair.kind.tolist(), [0.5, 0.5])


def test_copies_far_from_the_origin_are_found(run):
    rows, y = np.random.default_rng(0).normal(size=(40, 20)), np.arange(40) % 2
    model = GMML(random_state=0).fit(rows, y)
    model.save("m")
    np.save("far.npy", np.tile(rows + 1e8, (3, 1)))
    np.save("queries.npy", rows + 1e8 + 1e-3)
    run("neighbors m queries.npy --gallery far.npy -k 3 -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy") % 40, np.repeat(np.c_[:40], 3, axis=1))
    run("neighbors m far.npy -k 2 -o out.csv")
    assert pd.read_csv("out.csv").distance.max() < 1e-6


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_number_from_fit_to_prediction(run, kernel):
    options = f"--target price --ignore kind --kernel {kernel} {QUICK}"
    assert "Learning helped: k-NN R2" in run(f"fit old.csv {options} -o m --report page.html")
    run("predict m new.csv --gallery old.csv -o out.npy")
    search = MetricLearnerCV(scoring="r2", kernel=kernel, cv=2, tol=0.01, random_state=0)
    pipeline = make_pipeline(search, KNeighborsRegressor(10)).fit(OLD[FEATURES], OLD.price)
    np.testing.assert_allclose(np.load("out.npy"), pipeline.predict(NEW[FEATURES]))
    run("predict m new.csv --gallery old.csv -o out.csv")
    expected = predict(pipeline[0], NEW, OLD, OLD.price)
    np.testing.assert_allclose(pd.read_csv("out.csv")[["prediction", "low", "high"]], expected)
    NEW.to_csv("test.csv", index=False, sep=";", decimal=",")
    scores = run("evaluate m test.csv --gallery old.csv --json")["scores"]
    assert scores["r2"]["learned"] == pytest.approx(pipeline.score(NEW[FEATURES], NEW.price))
    assert run("verify m old.csv --json")["verification"]["passed"]
    run("neighbors m old.csv -o out.csv")
    assert ("differs_most_in" in pd.read_csv("out.csv")) == (kernel == "linear")


def test_neighbors_are_the_nearest_with_their_ids(run, classes):
    run("neighbors m new.csv --gallery old.csv -k 4 -o out.parquet")
    out, model = pd.read_parquet("out.parquet"), load("m")
    distances = pairwise_distances(model.transform(NEW[FEATURES]), model.transform(OLD[FEATURES]))
    nearest = distances.argsort(axis=1)[:, :4].ravel()
    assert out.query_id.tolist() == NEW.id.repeat(4).tolist()
    assert out.neighbor_id.tolist() == OLD.id[nearest].tolist()
    assert out.neighbor_kind.tolist() == OLD.kind[nearest].tolist()
    assert out.neighbor_row.tolist() == (nearest + 2).tolist()
    np.testing.assert_allclose(out.distance, np.sort(distances)[:, :4].ravel(), atol=1e-6)


def test_match_keeps_to_equal_records_and_counts_those_that_have_too_few(run, classes):
    pd.concat([OLD[OLD.town == "Alt"], OLD[OLD.town == "Berg"][:2]]).to_csv("few.csv", index=False)
    facts = run("neighbors m new.csv --gallery few.csv --match town -o out.parquet --json")
    out = pd.read_parquet("out.parquet")
    assert (out.query_town == out.neighbor_town).all()
    assert len(out) == NEW.town.map({"Alt": 5, "Berg": 2, "None": 0}).sum()
    assert facts["n_short"] == (NEW.town != "Alt").sum()
    run("neighbors m new.csv --gallery few.csv --match town -o out.npy")
    assert (np.load("out.npy") >= 0).sum() == len(out)
    assert "'street'" in run("neighbors m new.csv --gallery few.csv --match street -o out.csv", 2)


def test_the_column_that_differs_is_named(run, classes):
    OLD[1:2].to_csv("one.csv", index=False)
    changes = [{}, {"town": "alt" if OLD.town[1] != "Alt" else "berg"}, {"area": 0.0}]
    pd.concat([OLD[1:2].assign(**change) for change in changes]).to_csv("new.csv", index=False)
    run("neighbors m new.csv --gallery one.csv -k 1 -o out.tsv")
    assert pd.read_csv("out.tsv", sep="\t").differs_most_in.fillna("").tolist() == [
        "",
        "town",
        "area",
    ]


@pytest.mark.parametrize("files", ["twice.csv", "--gallery twice.csv"])
def test_with_one_file_a_row_finds_its_copy_and_not_itself(run, classes, files):
    pd.concat([OLD, OLD]).to_csv("twice.csv", index=False)
    run(f"neighbors m {files} -k 1 -o out.npy")
    assert np.load("out.npy").ravel().tolist() == [*range(90, 180), *range(90)]


def test_some_rows_of_the_gallery_are_predicted_from_the_others(run):
    run(f"fit old.csv --label price --ignore kind {QUICK} -o m")
    OLD[::-9].to_csv("some.csv", index=False)
    for name in ("old", "some"):
        run(f"predict m {name}.csv --gallery old.csv -k 1 -o of-{name}.csv")
    expected = pd.read_csv("of-old.csv").prediction[::-9]
    assert pd.read_csv("of-some.csv").prediction.tolist() == expected.tolist()


def test_a_small_gallery_gives_all_that_it_has(run, classes):
    OLD[:3].to_csv("three.csv", index=False)
    assert run("neighbors m new.csv --gallery three.csv -o out.csv --json")["n_neighbors"] == 3


def test_a_model_from_python_keeps_the_ids_that_it_set_aside(run):
    model = MetricLearnerCV(cv=2, tol=0.01).fit(OLD[["id", *FEATURES]], OLD.kind)
    model.save("m")
    run("neighbors m new.csv --gallery old.csv -o out.xlsx")
    assert pd.read_excel("out.xlsx", engine="calamine").query_id[0] == "=1+000"
    run("transform m new.csv -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), model.transform(NEW[["id", *FEATURES]]))


@pytest.mark.parametrize("similarity", ["cosine", "inner"])
def test_a_similarity_ranks_as_the_model_does(run, similarity):
    rows, y = (
        np.random.default_rng(0).normal(size=(30, 4)) + np.eye(4)[np.arange(30) % 3],
        np.arange(30) % 3,
    )
    model = LRSML(similarity=similarity, tol=0.01).fit(rows, y)
    model.save("m")
    np.save("rows.npy", rows)
    run("neighbors m rows.npy --gallery rows.npy -k 2 -o out.csv")
    scores = model.pair_score(np.repeat(rows, 30, axis=0), np.tile(rows, (30, 1))).reshape(30, 30)
    np.fill_diagonal(scores, -np.inf)
    np.testing.assert_allclose(pd.read_csv("out.csv").similarity, -np.sort(-scores)[:, :2].ravel())


def test_a_target_of_text_is_taken_as_classes(run):
    assert "taken as classes" in run("fit old.csv --target kind --categories --dry-run")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("neighbors m -o out.csv", "--gallery DATA"),
        ("neighbors m old.csv -k 90 -o out.csv", "more than the 89 record(s)"),
        ("neighbors m new.csv --gallery old.csv -o old.csv", "would overwrite"),
        ("predict m old.csv --gallery new.csv -o out.csv", "'kind' is not a column of new.csv"),
        ("fit old.csv --target age --classes -o x", "only one of --classes"),
        ("fit old.csv --target price --label kind -o x", "only one of --target"),
        ("fit old.csv --target price --method lmnn -o x", "nor a --method other than"),
        ("fit old.csv --target price --categories --set scoring=map -o x", "is for classes"),
    ],
)
def test_a_wrong_request_names_its_cause(run, classes, line, message):
    assert message in run(line, code=2)


def test_numbers_that_name_kinds_are_categories(plants, run):
    kinds = {
        "rooms": ["0", "1", "2", "3+"] * 12,
        "zip": ["00501", "02134"] * 24,
        "shelf": pd.Categorical(["1", "2", "7"] * 16),
    }
    plants.drop(columns="site").assign(**kinds).to_parquet("plants.parquet")
    line = "fit plants.parquet --label species --dry-run --json"
    assert run(line)["data"]["categories"] == list(kinds)


def test_a_gap_in_the_target_costs_only_its_own_row(plants, run):
    plants.loc[0, "length"] = plants.loc[1, "width"] = np.nan
    plants.to_csv("plants.csv", index=False)
    facts = run("fit plants.csv --target length -o m --json")["data"]
    assert facts["rows_used"] == 47
    assert "1 row(s) with no label were left out: 2." in facts["notes"]
    facts = run("predict m plants.csv --gallery plants.csv -o out.csv --json")
    assert (facts["gallery"]["rows_used"], facts["data"]["rows_used"]) == (47, 48)


def test_a_row_unlike_any_of_the_fit_says_so(run):
    run(f"fit old.csv --target price --ignore kind {QUICK} -o m")
    NEW[:4].assign(town=["Alt", "Neu", None, "Neu"], area=[90, 90, 90, 84_400]).to_csv("new.csv")
    expected = ["", "town is new", "", "area is far out of range; town is new"]
    for command in ("predict", "neighbors"):
        run(f"{command} m new.csv --gallery old.csv -k 1 -o out.csv")
        assert pd.read_csv("out.csv").unfamiliar.fillna("").tolist() == expected


def test_a_clear_loss_is_not_called_noise(plants, run):
    plants.to_csv("plants.csv", index=False)
    plants.assign(species=plants.mass > 3000).to_csv("other.csv", index=False)
    run("fit other.csv --label species --method lmnn --set scale=global -o m")
    assert "did harm" in run("evaluate m plants.csv")
