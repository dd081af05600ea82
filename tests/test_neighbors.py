"""`neighbors` and `predict` in Python."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from convexdml import GMML, LRSML, MetricLearnerCV, RetrievalAdapter, load, neighbors, predict
from tests.searches import SEARCHES, nearest, unequal


def homes(n_rows, seed):
    """Prices follow the area and the town, and are noisier for larger homes."""
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(40, 200, n_rows), rng.integers(3, size=n_rows)
    table = pd.DataFrame(rng.normal(size=(n_rows, 6))).add_prefix("noise")
    table = table.assign(area=area, town=np.array(["Alt", "Berg", "Cove"])[town])
    table["price"] = area * (2 + town) * rng.lognormal(0, 0.15, n_rows)
    return table.set_axis([f"h{seed}-{row}" for row in range(n_rows)])


OLD, NEW = homes(400, 0), homes(1500, 1)


@pytest.fixture(scope="module")
def model():
    return MetricLearnerCV(random_state=0).fit(OLD.drop(columns="price"), OLD.price)


def test_the_nearest_records_come_with_their_values(model):
    found = neighbors(model, NEW[:20].iloc[:, ::-1], OLD, k=4)
    distances = pairwise_distances(model.transform(NEW[:20]), model.transform(OLD))
    expected = OLD.iloc[distances.argsort(axis=1)[:, :4].ravel()]
    assert found.query_row.tolist() == NEW.index[:20].repeat(4).tolist()
    assert found.neighbor_row.tolist() == expected.index.tolist()
    assert found["rank"].tolist() == [1, 2, 3, 4] * 20
    np.testing.assert_allclose(found.distance, np.sort(distances)[:, :4].ravel(), atol=1e-6)
    for name in ("price", "area", "town"):
        assert found[f"neighbor_{name}"].tolist() == expected[name].tolist()
        assert found[f"query_{name}"].tolist() == NEW[name][:20].repeat(4).tolist()
    assert len(found.filter(like="neighbor_noise").columns) <= 3


@pytest.mark.parametrize("gallery", [None, OLD, OLD[::-1].copy()])
def test_no_record_finds_itself(model, gallery):
    found = neighbors(model, OLD, gallery, k=2)
    assert len(found) == 800
    assert (found.query_row != found.neighbor_row).all()


def test_a_record_is_known_under_a_repeated_index_or_by_its_id(model):
    stacked = OLD.set_axis(np.arange(400) % 3).assign(key=OLD.index)
    assert neighbors(model, stacked[:9], stacked, k=1).distance.min() > 0
    expected = predict(model, OLD, OLD, OLD.price, k=1).prediction.to_numpy()[::-7]
    for queries in (stacked.drop(columns=["key", "price"]), stacked.reset_index(drop=True)):
        found = predict(model, queries[::-7], stacked, "price", k=1)
        np.testing.assert_array_equal(found.prediction, expected)


def test_an_index_label_alone_does_not_make_a_record_the_query(model):
    queries = OLD[:3].assign(area=OLD.area[:3] + 0.01)
    assert neighbors(model, queries, OLD, k=1).neighbor_row.tolist() == queries.index.tolist()
    assert predict(model, OLD[:3], OLD, OLD.price, k=1).prediction.ne(OLD.price[:3]).all()


def test_too_few_matches_give_fewer_rows_and_never_other_records(model):
    gallery = OLD.assign(street=np.r_[7, 7, np.nan, np.arange(397) % 3], agent="A")
    queries = NEW[:5].assign(street=["7", 1, None, 9, 1], agent=[*"AAAAB"])
    found = neighbors(model, queries, gallery, k=3, match=["street", "agent"])
    assert found.groupby("query_row").size().to_dict() == {"h1-0": 2, "h1-1": 3}
    alone = neighbors(model, queries[1:2], gallery[gallery.street == 1], k=3)
    assert found.neighbor_row[2:].tolist() == alone.neighbor_row.tolist()
    assert neighbors(model, queries[3:], gallery, match="street").query_row.eq("h1-4").all()
    assert neighbors(model, queries[3:4], gallery, match="street").empty


def test_a_small_gallery_gives_all_that_it_has(model):
    assert len(neighbors(model, NEW[:1], OLD[:2])) == 2


def test_a_query_unlike_the_training_rows_is_marked(model):
    queries = NEW[:2].assign(town=["Alt", "Dale"])
    assert neighbors(model, queries, OLD, k=1).unfamiliar.tolist() == ["", "town is new"]
    assert predict(model, queries, OLD, OLD.price).unfamiliar.tolist() == ["", "town is new"]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("kind", [GMML, LRSML])
def test_a_matrix_is_searched_as_the_model_compares(kind, form):
    X, y = OLD.iloc[:40, :4].to_numpy(), np.arange(40) % 2
    fitted = kind(random_state=0).fit(X + y[:, None], y)
    found = neighbors(fitted, form(X[:10]), form(X[10:]), k=1)
    search = getattr(fitted, "similarity", "euclidean")
    expected = nearest(fitted.transform(X[:10]), fitted.transform(X[10:]), search)
    assert found.neighbor_row.tolist() == expected.tolist()
    assert ("similarity" in found) == (kind is LRSML)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.filterwarnings("ignore:No clear gain")
def test_an_adapter_ranks_documents(search):
    queries, documents, qrels = unequal(search, noise=1.0)
    adapter = RetrievalAdapter(random_state=0, tol=1e-2).fit(queries, documents, qrels[:150])
    mapped = adapter.transform_queries(queries), adapter.transform_documents(documents)
    found = neighbors(adapter, queries, documents, k=1)
    assert found.neighbor_row.tolist() == nearest(*mapped, adapter.metric_).tolist()
    asking, held = (
        pd.DataFrame(rows).assign(lang=np.resize(["en", "fr"], len(rows)), id=range(len(rows)))
        for rows in (queries, documents)
    )
    found = neighbors(adapter, asking, held, k=1, match="lang")
    assert found.query_lang.tolist() == found.neighbor_lang.tolist() == asking.lang.tolist()
    with pytest.raises(ValueError, match="adapter predicts nothing"):
        predict(adapter, queries, documents, qrels[:, 0])


@pytest.mark.parametrize("k", [1, 10, 40])
def test_the_range_holds_nine_new_prices_in_ten(model, k):
    found = predict(model, NEW, OLD, OLD.price, k)
    voter = KNeighborsRegressor(k).fit(model.transform(OLD), OLD.price)
    np.testing.assert_allclose(found.prediction, voter.predict(model.transform(NEW)))
    assert 0.86 < NEW.price.between(found.low, found.high).mean() < 0.95
    assert (found.high - found.low).corr(found.prediction) > 0.3


def test_a_stored_model_keeps_its_range(model, tmp_path):
    model.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        found = (predict(each, NEW[:5], OLD, OLD.price) for each in (copy, model))
        pd.testing.assert_frame_equal(*found)


def test_too_few_held_out_rows_give_no_range():
    few = MetricLearnerCV(scoring="r2", random_state=0).fit(OLD[["area"]][:15], OLD.price[:15])
    assert list(predict(few, NEW[:2], OLD, OLD.price)) == ["prediction"]


def test_a_class_is_the_vote_of_the_labelled_records():
    X, y = OLD[["area", "noise0"]], OLD.price.gt(350).map({True: "dear", False: "cheap"})
    fitted = GMML(random_state=0).fit(X, y)
    found = predict(fitted, NEW, OLD, y.mask(np.arange(400) < 100))
    voter = KNeighborsClassifier(3).fit(fitted.transform(X[100:]), y[100:])
    assert found.prediction.tolist() == voter.predict(fitted.transform(NEW)).tolist()
    assert predict(fitted, OLD, OLD, y, k=1).prediction.ne(y).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"match": "street"}, "lacks the column.*street"),
        ({"gallery": OLD.drop(columns="area")}, "lacks the column.*area"),
        ({"model": MetricLearnerCV()}, "not fitted"),
        ({"model": KNeighborsRegressor()}, "one of convexdml's"),
    ],
)
def test_bad_input_names_its_cause(model, options, message):
    with pytest.raises(ValueError, match=message):
        neighbors(**{"model": model, "queries": NEW[:2], "gallery": OLD} | options)
