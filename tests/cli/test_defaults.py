"""Ordinary tables with no option: the command is right, and agrees with Python."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsClassifier

from convexdml import MetricLearnerCV, load
from convexdml._base import memory
from convexdml.cli.readers import ReadOptions, read_table, training_dataset
from convexdml.tables import TableEncoder

QUICK = "--set cv=2 --set tol=0.01"
COLUMNS = {
    "id": lambda rng, n: rng.permutation(n),
    "row_no": lambda rng, n: np.arange(n) + (np.arange(n) > 9),
    "customer_id": lambda rng, n: rng.integers(n // 2, size=n),
    "zip": lambda rng, n: rng.choice(["00501", "02134", "95630"], n),
    "day": lambda rng, n: np.datetime64("2020") + rng.integers(900, size=n).astype("m8[D]"),
    "price": lambda rng, n: [f"${value:,.2f}" for value in rng.uniform(500, 5000, n)],
    "mass": lambda rng, n: [f"{value:.1f} kg" for value in rng.uniform(1, 90, n)],
    "count": lambda rng, n: rng.poisson(20, n),
    "town": lambda rng, n: rng.choice(["Alt", "Berg", "Süd"], n),
    "is_new": lambda rng, n: rng.random(n) < 0.5,
    "note": lambda rng, n: [f"call {row}, soon" for row in range(n)],
    "blank": lambda rng, n: np.full(n, np.nan),
}


def search(**options):
    return MetricLearnerCV(cv=2, tol=0.01, random_state=0, **options)


def generated(seed, names, n_rows):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=n_rows).round(3)})
    for name in names:
        cells = pd.Series(COLUMNS[name](rng, n_rows), dtype=object)
        frame[name] = cells.mask(rng.random(n_rows) < rng.choice([0, 0.05]), rng.choice(["", "?"]))
    return frame.assign(y=np.where(frame.x > 0, "a", "b"))


def accuracy(model, old, new):
    voter = KNeighborsClassifier(3).fit(model.transform(old), old.y)
    return voter.score(model.transform(new), new.y)


@pytest.mark.parametrize("seed", range(25))
def test_a_file_and_its_data_frame_give_the_same_numbers(seed):
    rng = np.random.default_rng(seed)
    names = rng.permutation(list(COLUMNS))[: rng.integers(2, 9)].tolist()
    generated(seed, names, rng.choice([30, 200])).to_csv("t.csv", index=seed % 2 == 0)
    dataset = training_dataset(read_table(Path("t.csv"), ReadOptions()), "y")
    frame = pd.read_csv("t.csv").drop(columns="y")
    encoder = TableEncoder().fit(frame)
    assert dataset.schema.features == encoder.features_
    assert_allclose(dataset.encoded.rows, encoder.transform(frame), rtol=1e-14)
    assert_array_equal(dataset.groups, encoder.groups(frame))


def test_the_command_and_python_fit_the_same_model(run):
    generated(0, list(COLUMNS), 120).to_csv("t.csv", index=False)
    facts = run(f"fit t.csv --label y {QUICK} -o m --json")["data"]
    frame = pd.read_csv("t.csv")
    model = search().fit(frame.drop(columns="y"), frame.y)
    features = ["x", "zip", "day", "price", "mass", "count", "town", "is_new"]
    assert facts["features"] == model.encoder_.features_ == features
    run("transform m t.csv -o out.npy")
    for mapped in (np.load("out.npy"), load("m").transform(frame)):
        assert_allclose(mapped, model.transform(frame), atol=1e-9)


@pytest.mark.parametrize("name", ["id", "Unnamed: 0", "index", "row", "n"])
def test_a_row_number_does_not_give_sorted_classes_away(run, name):
    y = np.repeat([0, 1, 2], 50)
    x = y + np.random.default_rng(0).normal(0, 0.6, 150)
    frame = pd.DataFrame({name: np.delete(np.arange(151), 70), "x": x, "y": y})
    frame.to_csv("t.csv", index=False)
    run(f"fit t.csv --label y {QUICK} -o m")
    honest = search().fit(frame[["x"]], y).best_score_
    assert load("m").best_score_ == search().fit(frame[[name, "x"]], y).best_score_ == honest < 0.8


@pytest.mark.parametrize("method", ["auto", "lmnn", "gmml"])
@pytest.mark.parametrize("levels", [["red", "green", "blue"], ["AA", "Aa", "aa"]])
def test_a_category_that_decides_the_label_is_used(run, method, levels):
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=240)
    frame = pd.DataFrame({"x": rng.normal(size=240), "kind": np.take(levels, codes), "y": codes})
    frame[:150].to_csv("t.csv", index=False)
    run(f"fit t.csv --label y --method {method} -o m")
    assert accuracy(load("m"), frame[:150], frame[150:]) > 0.98


def test_many_cities_decide_the_label():
    rng = np.random.default_rng(0)
    cities = np.tile(np.arange(150), 11)
    frame = pd.DataFrame(
        {"city": [f"city {k}" for k in cities], "y": rng.integers(3, size=150)[cities]}
    )
    frame["x"] = rng.normal(size=len(frame))
    model = search().fit(frame[:1500].drop(columns="y"), frame.y[:1500])
    assert accuracy(model, frame[:1500], frame[1500:]) > 0.97


def customers(seed):
    """Each has a place of its own among two columns, and a label drawn at random."""
    rng, owner = np.random.default_rng(seed), np.repeat(np.arange(40), 5)
    rows = np.c_[rng.normal(size=(40, 2))[owner], rng.normal(size=(200, 4))]
    frame = pd.DataFrame(rows + rng.normal(0, 0.01, rows.shape)).add_prefix("x")
    return frame.assign(customer_id=[f"C{k}" for k in owner]), rng.integers(2, size=40)[owner]


@pytest.mark.parametrize("seed", range(3))
def test_a_customers_rows_stay_in_one_fold(seed):
    frame, y = customers(seed)
    model, told = search().fit(frame, y), search().fit(frame.iloc[:, :-1], y, frame.customer_id)
    assert not model.held_out_["helped"]
    assert model.best_score_ == pytest.approx(told.best_score_, abs=0.15)


@pytest.mark.parametrize("method", [QUICK, "--method lmnn"])
@pytest.mark.parametrize(("name", "option"), [("customer_id", ""), ("farm", "--group farm")])
def test_the_command_holds_groups_out_whole(run, method, name, option):
    frame, y = customers(0)
    frame.rename(columns={"customer_id": name}).assign(y=y).to_csv("t.csv", index=False)
    facts = run(f"fit t.csv --label y {option} {method} -o m --json")
    assert facts["data"]["grouped_by"] == list(facts["data"]["set_aside"]) == [name]
    assert facts["scores"]["knn_accuracy"]["learned"] < 0.7


def test_a_later_file_has_the_fits_mark_and_unit(run):
    rows = "".join(f"{k}.{k:03},5;{k},5 kg;{'ab'[k % 2]}\n" for k in range(1, 31))
    Path("t.csv").write_text(f"price;mass;y\n{rows}")
    run("fit t.csv --label y --method gmml -o m")
    Path("new.csv").write_text("price,mass\n7.854,12 kg\n")
    run("transform m new.csv -o out.npy")
    assert_allclose(np.load("out.npy"), [[7854, 12]] @ load("m").components_.T)
    Path("new.csv").write_text("price,mass\n7,12000 g\n")
    assert "'mass' was in 'kg' in the fit, but is in 'g'" in run("transform m new.csv -o o.npy", 2)


def test_an_ambiguous_date_names_its_option(run):
    rows = "".join(f"0{k}/01/2020,{k}.5,{'ab'[k % 2]}\n" for k in range(1, 9))
    Path("t.csv").write_text(f"day,x,y\n{rows}")
    line = "fit t.csv --label y --method gmml -o m"
    assert "t.csv, row 3, column 'day': '02/01/2020' can be two dates" in run(line, 2)
    run(f"{line} --day-first")
    assert load("m").encoder_.medians_[0] == 18262 + 3.5
    run("transform m t.csv -o out.npy")


@pytest.mark.parametrize("header", ["a,b,same\n", ""])
@pytest.mark.parametrize("signs", [("1", "0"), ("same", "different")])
def test_a_header_of_pairs_may_be_spelled_like_cells(run, header, signs):
    # Among such words, a first row of two ids would be a pair.
    names = list("abcdefghijkl" if signs[0] == "1" else "acdefghijklm")
    frame = pd.DataFrame({"name": names, "grade": list("ab") * 6, "x": np.arange(12) % 2 + 0.5})
    frame.to_csv("t.csv", index=False)
    pairs = [f"{names[k]},{names[k + 2 - odd]},{signs[odd]}\n" for k in range(10) for odd in (0, 1)]
    Path("p.csv").write_text(header + "".join(pairs))
    facts = run("fit t.csv --pairs p.csv --method gmml -o m --json")["data"]
    assert (facts["pairs"]["count"], facts["features"]) == (20, ["grade", "x"])
    assert run("evaluate m t.csv --pairs p.csv --json")["scores"]["pair_auc"]["learned"] == 1


def test_a_wide_file_takes_no_step_of_pandas_for_each_column(monkeypatch):
    X = np.random.default_rng(0).normal(8, 2, (30, 3000)).round(3)
    pd.DataFrame(X).add_prefix("gene").assign(y=["a", "b"] * 15).to_csv("t.csv", index=False)
    made, finalize = [], pd.Series.__finalize__
    monkeypatch.setattr(
        pd.Series, "__finalize__", lambda *a, **k: made.append(1) or finalize(*a, **k)
    )
    dataset = training_dataset(read_table(Path("t.csv"), ReadOptions()), "y")
    assert_array_equal(dataset.X, X)
    assert len(made) < 500


def test_a_file_too_large_for_the_memory_is_refused_by_name(run, monkeypatch):
    Path("big.csv").write_text("1,2,3,4,5,6,7,8,9,a\n" * 200_000)
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**7)
    output = run("fit big.csv --label last --dry-run", 2)
    assert "Reading big.csv needs about 0.09 GB of memory" in output
    assert "Take a sample" in output


def test_sparse_data_too_large_to_fit_gives_its_size_as_the_cause(run, monkeypatch):
    Path("wide").write_text("".join(f"{k % 2} {k + 1}:1 9000:1\n" for k in range(6000)))
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**8)
    output = run("fit wide -o m", 2)
    assert "from 6,000 rows of 9,000 features" in output
    assert "comparisons" not in output
