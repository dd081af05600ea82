import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA

import convexdml as cd
from convexdml import plots
from tests.storage.models import X, fitted, y


def drawn(plot, *arguments):
    figure = Figure()
    assert plot(*arguments, figure=figure) is figure
    figure.savefig(io.BytesIO(), format="svg")
    return figure.axes


def legend(axes):
    return [entry.get_text() for entry in axes.get_legend().get_texts()]


def points(axes):
    return np.asarray(axes.collections[0].get_offsets())


def test_convergence_shows_the_history():
    result = fitted("lmnn").result_
    bounds, gap = drawn(plots.convergence, result)
    assert list(bounds.lines[0].get_ydata()) == [record.objective for record in result.history]
    assert list(bounds.lines[1].get_ydata()) == [record.lower_bound for record in result.history]
    assert gap.lines[0].get_ydata()[-1] == result.history[-1].gap


def test_the_spectrum_is_that_of_the_metric_in_use():
    model = fitted("mdml")
    assert len(drawn(plots.spectrum, model)[0].lines[0].get_ydata()) == 2
    (axes,) = drawn(plots.spectrum, model.result_)
    assert_array_equal(axes.lines[0].get_ydata(), model.result_.metric.eigenvalues)


def test_the_spectrum_shows_the_rest_value():
    wide = np.hstack([X, np.random.default_rng(0).normal(size=(36, 60))])
    model = cd.MDML(n_pairs=60, tol=0.5, random_state=0).fit(wide, y)
    (axes,) = drawn(plots.spectrum, model)
    assert axes.lines[1].get_ydata()[0] == model.result_.metric.rest_value > 0


def test_after_shows_the_learned_distances():
    model = fitted("mdml")
    before, after = drawn(plots.before_after, model, X, y)
    assert_allclose(np.sort(pdist(points(after))), np.sort(pdist(model.transform(X))))
    assert_allclose(np.sort(pdist(points(before))), np.sort(pdist(PCA(2).fit_transform(X))))


def test_each_point_has_its_own_rows_colour():
    line = (10.0 * y + np.linspace(0, 1, 36))[:, None]
    _, after = drawn(plots.before_after, cd.GMML(n_pairs=60).fit(line, y), line, y)
    colors = after.collections[0].get_facecolors()[np.argsort(points(after)[:, 0])]
    assert np.diff(colors, axis=0).any(axis=1).nonzero()[0].tolist() == [11, 23]


def test_wide_sparse_rows_are_drawn_as_dense_ones():
    rows = scipy.sparse.random_array((36, 200), density=0.1, rng=np.random.default_rng(0)).tocsr()
    model = cd.MDML(n_pairs=60, tol=0.5, random_state=0).fit(rows, y)
    before, _ = drawn(plots.before_after, model, rows)
    expected = PCA(2).fit_transform(rows.toarray())
    assert_allclose(np.sort(pdist(points(before))), np.sort(pdist(expected)))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_equal_rows_are_drawn_as_one_point(form):
    for axes in drawn(plots.before_after, fitted("gmml"), form(X[[0] * 5])):
        assert_allclose(points(axes), np.zeros((5, 2)), atol=1e-12)


def test_one_row_and_very_many_rows():
    assert len(points(drawn(plots.before_after, fitted("gmml"), X[:1], y[:1])[1])) == 1
    many = np.tile(X, (100, 1))
    assert len(points(drawn(plots.before_after, fitted("gmml"), many)[1])) == 2000


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (np.array(["_hidden", r"$\frac$", "a\x00b"])[y], [r"$\frac$", "_hidden", "a b"]),
        (np.array(["x" * 99, "", "c"])[y], ["", "c", "x" * 29 + "…"]),
        (pd.Series(y, dtype="Int64").where(y > 0), ["1", "2", "(no label)"]),
        (np.array([1, "a", None], dtype=object)[y], ["1", "a", "(no label)"]),
        (np.arange(36) % 12, [*"0123456789", "(others)"]),
        (np.array([[1, 0], [1, 1], [0, 0]])[y], ["0", "0+1", "(no label)"]),
    ],
)
def test_labels_stay_text(labels, names):
    assert legend(drawn(plots.before_after, fitted("gmml"), X, labels)[1]) == names


def test_the_path_shows_every_candidate_and_marks_the_chosen_one():
    model = fitted("cv")
    (axes,) = drawn(plots.weight_path, model)
    shown = {score for line in axes.lines for score in line.get_ydata()}
    assert shown == set(model.cv_results_["mean_test_score"])
    assert axes.lines[-1].get_xdata()[0] == model.best_params_["weight"]
    assert legend(axes)[-1] == "chosen"


def test_without_a_figure_pyplot_makes_one():
    pyplot.switch_backend("agg")
    figure = plots.spectrum(fitted("gmml"))
    assert pyplot.gcf() is figure
    pyplot.close(figure)


def test_what_cannot_be_drawn_is_named():
    with pytest.raises(ValueError, match="no solver ran"):
        plots.convergence(fitted("gmml"))
    with pytest.raises(ValueError, match="Only MetricLearnerCV"):
        plots.weight_path(fitted("gmml"))
    with pytest.raises(ValueError, match="5 labels, but X has 36 rows"):
        plots.before_after(fitted("gmml"), X, y[:5])
    with pytest.raises(ValueError, match="not ndarray"):
        plots.spectrum(X)
