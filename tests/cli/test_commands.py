from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from convexdml import GMML, LMNN, load, storage

FEATURES = ["length", "width", "mass"]


def test_the_demo_certifies_and_learns(run):
    output = run("demo")
    assert "The solvers agree" in output
    assert output.count("optimal") == output.count("passed") == 4
    rows = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line}
    learned, plain = (np.array(rows[name], float) for name in ("learned", "standardised"))
    assert (learned - plain > [0.3, 0.005]).all()


def test_fit_cross_validates_by_default(plants, run):
    plants.to_csv("plants.csv", index=False)
    facts = run("fit plants.csv --label species -o m --json")
    assert facts["fit"]["method"] == "MetricLearnerCV"
    assert facts["data"]["set_aside"] == {"id": "id", "site": "text"}
    scores = facts["scores"]["knn_accuracy"]
    assert scores["learned"] > 0.9 > 0.6 > scores["euclidean"]
    assert list(load("m").feature_names_in_) == FEATURES


def test_fit_prints_what_it_read_the_gap_and_the_scores(plants, run):
    plants.to_csv("plants.csv", index=False)
    output = run("fit plants.csv --label Species --method mdml --set n_components=2 -o m")
    for part in ("Rows       48", "'id' (id)", "(optimal)", "2 column(s)", "Euclidean", "12 rows"):
        assert part in output


def test_an_unconverged_model_is_saved_but_does_not_verify(plants, run):
    plants.to_csv("plants.csv", index=False)
    options = "--method lmnn --set max_iter=1 --set solver=factored"
    assert "NOT optimal" in run(f"fit plants.csv --label species {options} -o m", 3)
    assert not run("verify m plants.csv --json", 1)["verification"]["passed"]


def test_transform_matches_by_name_and_carries_the_rest(plants, fitted, run):
    shuffled = plants[plants.columns[::-1]].rename(columns=str.upper).assign(extra=1.5)
    shuffled.to_csv("new.csv", index=False, sep=";", decimal=",")
    run("transform m new.csv -o out.csv")
    out = pd.read_csv("out.csv", dtype={"ID": str})
    assert list(out.columns[:4]) == ["SPECIES", "SITE", "ID", "extra"]
    assert out["ID"].to_list() == plants["id"].to_list()
    np.testing.assert_allclose(out.iloc[:, 4:], load("m").transform(plants[FEATURES]))


@pytest.mark.parametrize("n_rows", [1, 48])
@pytest.mark.parametrize("absent", [[], ["species"]])
@pytest.mark.parametrize("header", [True, False])
def test_transform_takes_one_row_no_labels_and_no_header(
    plants, fitted, run, n_rows, absent, header
):
    plants[:n_rows].drop(columns=absent).to_csv("new.csv", index=False, header=header)
    run("transform m new.csv -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), load("m").transform(plants[FEATURES][:n_rows]))


def test_names_that_are_numbers_are_not_taken_for_a_row(plants, run):
    plants = plants[[*FEATURES, "species"]].set_axis(["7", "3", "5", "species"], axis=1)
    plants.to_csv("plants.csv", index=False)
    plants[["5", "7", "3"]].to_csv("new.csv", index=False)
    run("fit plants.csv --header 1 --label species --method gmml -o m")
    run("transform m new.csv -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), load("m").transform(plants.iloc[:, :3]))


def test_an_unnamed_index_is_not_taken_for_the_column_named_1(plants, run):
    frame = pd.DataFrame(plants[FEATURES].to_numpy()).assign(species=plants["species"])
    frame.to_csv("plants.csv", index=False)
    frame.to_csv("new.csv")
    run("fit plants.csv --label species --method gmml -o m")
    assert run("transform m new.csv -o out.csv --json")["carried"] == ["unnamed 1", "species"]


def test_transform_names_a_column_that_is_absent(plants, fitted, run):
    plants.drop(columns="width").to_csv("new.csv", index=False)
    assert "lacks the column(s) 'width'" in run("transform m new.csv -o out.csv", 2)
    assert not Path("out.csv").exists()


def test_gaps_are_filled_with_the_training_medians(plants, fitted, run):
    plants[:3].assign(width=np.nan).to_csv("new.csv", index=False)
    assert "3 row(s) have gaps" in run("transform m new.csv -o out.npy")
    filled = plants[FEATURES][:3].assign(width=plants["width"].median())
    np.testing.assert_allclose(np.load("out.npy"), load("m").transform(filled))


def test_the_model_remembers_how_its_file_was_read(plants, run):
    plants.loc[4, "width"] = np.nan
    with pd.ExcelWriter("book.xlsx", engine="xlsxwriter") as writer:
        plants[:9].to_excel(writer, sheet_name="a", index=False)
        plants.to_excel(writer, sheet_name="b", index=False)
    run("fit book.xlsx --sheet b --missing impute --label species --method lmnn -o m")
    assert run("verify m book.xlsx --json")["verification"]["passed"]


def test_evaluate_scores_beside_euclidean(plants, fitted, run):
    plants[:12].to_csv("test.csv", index=False, header=False)
    facts = run("evaluate m test.csv --gallery plants.csv --json")
    precision = facts["scores"]["mean_average_precision"]
    assert precision["learned"] > precision["euclidean"] + 0.3
    assert not facts["is_training_data"]
    assert "training rows" in run("evaluate m plants.csv")


def test_verify_passes_only_on_the_true_answer_and_data(plants, fitted, run):
    assert "Verdict: passed" in run("verify m plants.csv")
    plants.assign(mass=plants["mass"] + 1).to_csv("other.csv", index=False)
    assert "cannot verify" in run("verify m other.csv", 2)
    model = load("m")
    model.result_ = replace(model.result_, objective=model.result_.objective / 2)
    storage.save(model, "false")
    assert "Verdict: failed" in run("verify false plants.csv", 1)


def test_a_closed_form_has_no_certificate(plants, run):
    plants.to_csv("plants.csv", index=False)
    storage.save(GMML(random_state=0).fit(plants[FEATURES], plants["species"]), "m")
    assert "no certificate" in run("verify m plants.csv", 1)


@pytest.mark.parametrize("noise", [1, 1000])
def test_a_kept_euclidean_metric_is_told_from_a_failure(plants, run, noise):
    classes = np.arange(48) % 3
    plants[FEATURES] = np.column_stack(
        [classes + 0.5, 0.5 - classes, np.linspace(0, noise / 9, 48)]
    )
    plants.to_csv("plants.csv", index=False)
    chosen = run("fit plants.csv --label species --set cv=2 -o m --json")["fit"]["chosen"]
    assert chosen["objective"] == "euclidean"
    found = run("verify m plants.csv --json", 1)["verification"]
    assert found["verdict"] == "no certificate"
    assert ("standardised" in found["reason"]) == (noise > 1)
    assert "no fault of the model" in run("verify m plants.csv", 1)


@pytest.mark.parametrize("with_names", [True, False])
def test_a_model_from_python_works(plants, run, with_names):
    plants.to_csv("plants.csv", index=False)
    X = plants[FEATURES] if with_names else plants[FEATURES].to_numpy()
    model = LMNN(scale="features").fit(X, plants["species"])
    storage.save(model, "m")
    run("transform m plants.csv -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), model.transform(X))
    run("verify m plants.csv")
    assert "--label" in run("evaluate m plants.csv", 2)
    run("evaluate m plants.csv --label species")


def test_the_report_holds_the_verification(fitted, run):
    pytest.importorskip("matplotlib")
    run("fit plants.csv --label species --method lmnn -o m --report page.html")
    assert "passed" in Path("page.html").read_text(encoding="utf-8")


@pytest.fixture
def pairs(plants):
    plants.drop(columns="species").to_csv("plants.csv", index=False)
    rows = np.random.default_rng(0).integers(1, 47, (120, 2))
    rows = rows[rows[:, 0] != rows[:, 1]]
    return pd.DataFrame(rows, columns=["a", "b"]).assign(same=np.diff(rows % 3).ravel() == 0)


def test_pairs_refer_to_ids_or_to_row_numbers(plants, pairs, run):
    pairs.to_csv("rows.csv", index=False)
    ids = pairs.assign(**{end: plants["id"].to_numpy()[pairs[end]] for end in "ab"})
    ids.astype({"same": int}).to_csv("ids.csv", index=False, header=False)
    assert "--key row0" in run("fit plants.csv --pairs rows.csv -o m", 2)
    run("fit plants.csv --pairs rows.csv --key row0 --method mdml -o m")
    facts = run("fit plants.csv --pairs ids.csv --method mdml -o by-id --json")
    assert facts["data"]["pairs"] == {"file": "ids.csv", "count": len(pairs), "key": "id"}
    assert facts["scores"]["pair_auc"]["learned"] > 0.9
    np.testing.assert_array_equal(load("m").components_, load("by-id").components_)
    run("verify m plants.csv")


def test_a_setting_never_turns_the_search_off(pairs, run):
    pairs.to_csv("rows.csv", index=False)
    refusal = run("fit plants.csv --pairs rows.csv --key row0 --set regularizer=csfn -o m", 2)
    assert "--method chooses another estimator" in refusal
    np.savetxt("t.txt", (np.arange(48)[:, None] + [0, 3, 4]) % 48, fmt="%d")
    facts = run("fit plants.csv --triplets t.txt --set regularizer=csfn -o m --json")
    assert "weight" in facts["fit"]["chosen"]


def test_a_pair_that_refers_to_no_row_is_named(pairs, run):
    pairs.loc[5, "b"] = 99
    pairs.to_csv("rows.csv", index=False)
    assert "row 7, column '2': '99' is no row" in run("fit plants.csv --pairs rows.csv -o m", 2)


def test_triplets_keep_their_rows_when_others_are_dropped(plants, run):
    plants.loc[1, "width"] = np.nan
    plants.to_csv("plants.csv", index=False)
    np.savetxt("t.txt", (np.arange(48)[:, None] + [0, 3, 4]) % 48, fmt="%d")
    facts = run("fit plants.csv --triplets t.txt --missing drop --set weight=auto -o m --json")
    assert facts["data"]["triplets"] == {"file": "t.txt", "count": 45, "key": "row0"}
    scores = run("evaluate m plants.csv --triplets t.txt --json")["scores"]
    assert scores["triplet_accuracy"]["learned"] > 0.95
    run("verify m plants.csv")


def test_a_number_marks_unlabeled_rows_among_text_labels(plants, run):
    plants.loc[:11, "species"] = "-1"
    plants.to_csv("plants.csv", index=False)
    fit = "fit plants.csv --label species --method gmml -o m --set unlabeled="
    assert "No row has the label 'albo'" in run(f"{fit}albo")
    assert run(f"{fit}-1 --json")["scored_on"].startswith("9 rows")
    assert load("m").unlabeled == "-1"
    for gallery in ("", "--gallery plants.csv"):
        assert run(f"evaluate m plants.csv {gallery} --json")["scored_on"].startswith("36 rows")


def test_a_feature_whose_name_is_repeated_is_not_guessed(plants, fitted, run):
    plants.insert(0, "mass", 1.5, allow_duplicates=True)
    plants.to_csv("new.csv", index=False)
    assert "more than one column named 'mass'" in run("transform m new.csv -o out.csv", 2)
    run("fit new.csv --label species --method gmml -o twice")
    run("transform twice new.csv -o out.csv")
