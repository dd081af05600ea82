import base64
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import convexdml as cd
from convexdml.evaluation import knn_accuracy
from convexdml.report import write_report
from convexdml.storage import load, restore_problem, save
from tests.storage.models import TOL, X, fitted, y

MARKUP = '<script>alert("&")</script>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        if data.strip():
            self.texts.append(data)

    def after(self, text):
        return self.texts[self.texts.index(text) + 1]


@pytest.fixture
def written(tmp_path):
    def write(*arguments, **options):
        write_report(tmp_path / "report.html", *arguments, **options)
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return write


def test_a_loaded_search_gives_four_pictures_and_every_check(written, tmp_path):
    save(fitted("cv"), tmp_path / "model")
    model = load(tmp_path / "model")
    report = cd.verify(restore_problem(model, X), model.result_, tol=TOL, reference=False)
    page = written(model, X, y, verification=report)
    assert [link.split(",")[0] for link in page.links] == ["data:image/svg+xml;base64"] * 4
    assert page.after("Verification") == "passed"
    assert page.texts.index(model.verdict_) < page.texts.index("Errors by class")
    assert f"{model.best_score_:.3f}" in page.texts
    assert {check.name for check in report.checks} <= set(page.texts)


def test_names_and_labels_stay_text(written):
    frame = pd.DataFrame(X, columns=[MARKUP, "$a$", "_b", "&amp;"])
    labels = np.array([MARKUP, "_$x^2$", "葡萄酒"])[y]
    model = cd.GMML(n_pairs=60, unlabeled="<i>").fit(frame, labels)
    page = written(model, frame, labels, title="</title><b>")
    assert not page.tags & {"script", "b", "i"}
    assert {*frame.columns, "</title><b>", "'<i>'"} <= set(page.texts)
    scatter = ElementTree.fromstring(base64.b64decode(page.links[0].split(",")[1]))
    assert set(labels) <= set(scatter.itertext())
    assert any("Nothing to verify" in text for text in page.texts)


def test_an_unverified_model_is_not_called_verified(written):
    page = written(fitted("pairs"), X, None)
    assert "passed" not in page.texts
    assert any(text.startswith("Not run") for text in page.texts)


def test_the_euclidean_metric_has_a_report(written):
    apart = X[:, :3] + 1000 * np.eye(3)[y]
    page = written(cd.MetricLearnerCV(cv=2, random_state=0).fit(apart, y), apart, y)
    assert page.after("Status") == "Euclidean"
    assert len(page.links) == 3


def test_a_search_with_no_fold_shows_no_scores(written):
    model = cd.MetricLearnerCV(random_state=0).fit(X[:3], [0, 0, 1])
    page = written(model, X[:3], [0, 0, 1])
    assert "Scores" not in page.texts
    assert len(page.links) == 2


def test_one_fit_is_scored_on_the_rows_shown(written):
    model = fitted("lmnn")
    page = written(model, X, y)
    shown = [
        page.texts[page.texts.index(row) + 1] for row in ("Euclidean", "standardised", "learned")
    ]
    spaces = X, X / X.std(axis=0), model.transform(X)
    assert shown == [f"{knn_accuracy(rows, y):.3f}" for rows in spaces]
    assert any("flatters" in text for text in page.texts)


def test_a_table_with_a_number_shows_its_own_cells(written):
    table = pd.DataFrame({"size": X[:, 0], MARKUP: np.array(["<b>", "=1", "c"])[y]})
    prices = 10.0 * y + X[:, 0]
    model = cd.MetricLearnerCV(scoring="r2", kernel="rbf", cv=2, tol=0.01, random_state=0)
    page = written(model.fit(table, prices), table, prices)
    assert not page.tags & {"script", "b"}
    assert {"Errors by range", "k-NN R2", MARKUP} <= set(page.texts)
    assert {"<b>", "=1", "c"} & set(page.texts)


def test_a_result_as_a_table():
    result = replace(fitted("mdml").result_, message=MARKUP)
    page = Page(result._repr_html_())
    assert page.after("status") == "optimal"
    assert float(page.after("lower bound")) == pytest.approx(result.lower_bound)
    assert page.after("message") == MARKUP
    assert "gap" not in Page(fitted("gmml").result_._repr_html_()).texts


def test_a_failed_report_as_a_table():
    report = cd.verify(fitted("mdml").problem_, -np.eye(4))
    page = Page(report._repr_html_())
    assert page.after("Verdict: ") == page.after("semidefinite") == "failed"
    assert report["semidefinite"].reason in page.texts


def test_errors_come_before_the_file(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="must be a Report"):
        write_report(tmp_path / "report.html", fitted("gmml"), X, y, verification=True)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ImportError, match="the extra 'plot'"):
        write_report(tmp_path / "report.html", fitted("gmml"), X, y)
    assert not list(tmp_path.iterdir())
