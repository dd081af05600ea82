import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.preprocessing import FunctionTransformer

from convexdml.evaluation import FrequencySplit
from verification.methods import PDML
from verification.studies import classification, imbalance, reports, retrieval, variants
from verification.studies.__main__ import main
from verification.studies.folds import Fold, Part, few_shot_fold
from verification.studies.reports.tables import Claim, mean_and_error
from verification.studies.sources import load_sources
from verification.studies.tuning import Contender, tune


def run(name, folder, *options):
    arguments = [name, "--quick", "--splits", "1", "--output", str(folder), *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def finished(name, folder):
    """Run a study, and return its report and its stored cells."""
    result = run(name, folder)
    assert result.exit_code == 0, result.output
    assert (folder / f"{name}-quick" / "report.md").read_text(encoding="utf-8") == result.output
    cells = [json.loads(path.read_text()) for path in folder.glob("*/cells/*.json")]
    return result.output, pd.DataFrame(cell["key"] | cell["figures"] for cell in cells)


def test_retrieval(tmp_path):
    text, frame = finished("retrieval", tmp_path)
    table = frame[frame["dimension"] == 6].set_index("method")
    assert (len(table), len(frame)) == (31, 35)
    assert table.filter(regex="^(ROC|PR) |balance|compactness|train - test").notna().all(axis=None)
    assert table.loc["MDML-CVND", "ROC all"] > table.loc["EUC", "ROC all"]
    assert all(f"| {method} |" in text for method in table.index)
    assert "| Better balance than plain MDML | digits at 8 |" in text
    # The times are in the report, so an equal report means that nothing ran again.
    assert run("retrieval", tmp_path).output == text


def test_classification(tmp_path):
    text, frame = finished("classification", tmp_path)
    table = frame.dropna(subset="method").set_index("method")
    assert len(table) == 11
    assert table["accuracy"].drop("AROMA").min() > 0.8
    assert table.loc["AROMA", "accuracy"] > 0.5
    assert table.loc[["FLDA", "CM-ITML"], "rank"].tolist() == [4, 5]
    assert "LRSML beats the linear SVM" in text
    assert frame.set_index("step").loc["safe", "early share"] > 0
    assert (tmp_path / "classification-quick" / "convergence.png").read_bytes()[1:4] == b"PNG"


def test_imbalance(tmp_path):
    text, frame = finished("imbalance", tmp_path)
    assert (frame["imbalance"] <= frame["bound"]).all()
    strong = frame[frame["weight"] == 10]
    assert np.isfinite(strong["bound"]).all()
    assert strong["imbalance"].tolist() == pytest.approx(strong["Euclidean"].tolist(), rel=0.1)
    assert strong["measured noise"].tolist() == pytest.approx([1e-3, 1e-3], rel=0.1)
    assert "span residual" in text


def test_variants(tmp_path):
    text, frame = finished("variants", tmp_path)
    assert frame["validation"].min() > 0.6
    assert all(f"| {name} |" in text for name in (*variants.VARIANTS, variants.SVM))


def test_the_variants_need_no_test_rows():
    fold = few_shot_fold(load_sources(["digits"], [])["digits"], 5, 60, 0)._replace(test=None)
    plain, sparing = (
        variants.measure(variants.Variant(alpha_factor=factor), 0.01, fold) for factor in (1, 60)
    )
    assert sparing["rank"] < plain["rank"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--only", "cars"], "no data set cars"),
        (["--jobs", "2", "--scheduler", "unused"], "--jobs or --scheduler"),
        (["--data", "missing"], "does not exist"),
    ],
)
def test_bad_options_are_named(tmp_path, options, cause):
    result = run("retrieval", tmp_path, *options)
    assert result.exit_code == 2
    assert cause in result.output


def test_tuning_searches_one_parameter_after_another():
    tried = []

    def score(model):
        tried.append((model.weight, model.margin))
        return -abs(model.weight - 2) - abs(model.margin - 6)

    contender = Contender(PDML(n_components=2, n_steps=1), {"weight": (1, 2, 3), "margin": (5, 6)})
    tuned = tune(contender, Part(np.eye(4), [0, 0, 1, 1]), score, seed=7)
    assert tried == [(1, 5), (2, 5), (3, 5), (2, 6)]
    assert (tuned.record["chosen"], tuned.model.random_state) == ({"weight": 2, "margin": 6}, 7)


def test_choices_follow_the_validation_rows_and_scores_the_test_rows():
    # The first feature tells the classes in the validation rows, and the second in the test rows.
    labels, wrong = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])
    parts = (labels, labels), (labels, wrong), (wrong, labels)
    fold = Fold(*(Part(np.column_stack(columns) - 0.5, labels) for columns in parts))
    columns = (lambda rows: rows[:, 1:], lambda rows: rows[:, :1])
    contender = Contender(FunctionTransformer(), {"func": columns})
    ranked = retrieval.measure(contender, FrequencySplit([0, 1], []), 0, fold)
    assert (ranked["validation"], ranked["ROC all"], ranked["train - test"]) == (1, 0.25, 0.75)
    classified = classification.measure(contender, 0, fold)
    assert (classified["validation"], classified["accuracy"]) == (1, 0.5)


def test_the_rank_has_a_relative_threshold():
    assert retrieval.numerical_rank(np.diag(np.sqrt([50, 0.06, 0.04, 0]))) == 2


def test_the_span_residual_is_that_of_the_worst_difference():
    means = np.array([[0, 0, 0], [1, 0, 0], [0, 3, 4]])
    assert imbalance.span_residual(np.diag([2.0, 5, 0])[:2], means) == pytest.approx(16 / 25)


@pytest.mark.parametrize(
    ("margins", "figure", "verdict"),
    [
        ([1, 2, 3], "+2.000 ± 0.577", "holds"),
        ([-1, -2, -3], "-2.000 ± 0.577", "does not hold"),
        ([-1, 3], "+1.000 ± 2.000", "holds, within noise"),
        ([0], "+0.000", "does not hold, within noise"),
        ([np.nan], "", "cannot be tested"),
    ],
)
def test_verdicts(margins, figure, verdict):
    claim = Claim("", "", pd.Series(margins))
    assert (mean_and_error(claim.margins, claim.form), claim.verdict) == (figure, verdict)


def test_one_split_refutes_a_theorem():
    assert (
        Claim("", "", pd.Series([5, 6, -1]), is_theorem=True).verdict == "does not hold in 1 of 3"
    )


def test_a_claim_compares_the_winners_of_the_validation_rows():
    scores = {
        "MDML-CSFN": (0.9, 0.7),
        "MDML-CVND": (0.8, 1),
        "MDML": (0.5, 0.6),
        "LMNN": (0.6, 0.8),
    }
    common = {"data": "a", "dimension": 5, "status": "optimal", "train - test": 0.0}
    frame = pd.DataFrame(
        common | {"seed": seed, "method": method, "validation": validation, "ROC all": test}
        for method, (validation, test) in scores.items()
        for seed in range(2)
    )
    text = "\n".join(reports.retrieval(frame))
    assert "ROC area than the best baseline | a | -0.1000 ± 0.0000 | does not hold |" in text
    assert "ROC area than plain MDML | a | +0.1000 ± 0.0000 | holds |" in text
    assert "Better balance than plain MDML | a |  | cannot be tested |" in text
