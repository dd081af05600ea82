import datetime
import decimal
import enum
import pickle
import uuid

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import convexdml as cd
from convexdml import estimators, regularizers, solvers
from convexdml.storage import load, read_metadata, save
from convexdml.storage._fitted import PRIVATE_ATTRIBUTES
from tests.storage.models import ESTIMATORS, PAIRS, SIGNS, TOL, X, fitted, members, outputs, y


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.cdml"


def through(path, model):
    save(model, path)
    return load(path)


def test_every_estimator_is_covered():
    # The adapter is no transformer, and has the same tests in test_adapter.py.
    covered = {type(model).__name__ for model in ESTIMATORS.values()} | {"RetrievalAdapter"}
    assert covered == set(estimators.__all__)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_loaded_model_gives_the_same_bits_and_saves_to_the_same_bytes(name, path):
    model = fitted(name)
    loaded = through(path, model)
    assert repr(loaded) == repr(model)
    for key, expected in outputs(model).items():
        assert_array_equal(outputs(loaded)[key], expected, strict=True)
    assert vars(loaded).keys() - {"_loaded"} == vars(model).keys()
    if model.result_ is not None:
        assert repr(loaded.result_) == repr(model.result_)
        assert loaded.result_.history == model.result_.history
    save(loaded, path.with_name("again"))
    assert path.with_name("again").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_each_private_attribute_has_a_name_in_the_format(name):
    private = {key for key in vars(fitted(name)) if key.startswith("_")}
    assert private <= set(PRIVATE_ATTRIBUTES.values())


@pytest.mark.parametrize("name", ESTIMATORS)
def test_no_training_row_is_in_the_file(name, path):
    model = fitted(name)
    save(model, path)
    content = b"".join(members(path).values())
    values = X.ravel() if model.problem_ is None else np.append(X, model.problem_.X)
    assert not any(value.tobytes() in content for value in values[values != 0])


def test_wide_data_keeps_its_rest_value_without_a_square_matrix(path):
    wide = np.hstack([X, np.random.default_rng(0).normal(size=(36, 500))])
    model = cd.MDML(n_pairs=60, tol=TOL, random_state=0).fit(wide, y)
    assert_array_equal(through(path, model).transform(wide), model.transform(wide))
    assert path.stat().st_size < 1.2 * wide.nbytes


def test_wide_sparse_data_agrees_to_rounding_and_then_exactly(path):
    rows = scipy.sparse.random_array((36, 200), density=0.1, rng=np.random.default_rng(0)).tocsr()
    model = cd.LRSML(tol=TOL).fit(rows, y)
    loaded = through(path, model)
    assert_allclose(loaded.transform(rows), model.transform(rows), rtol=0, atol=1e-12)
    assert_array_equal(loaded.predict(rows), model.predict(rows))
    assert_array_equal(through(path, loaded).transform(rows), loaded.transform(rows))


def objects(*values):
    return np.fromiter(values, dtype=object)


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["", "ü\n", "\udc80"]),
        np.array([b"a", b"\xff", b"c"]),
        np.array([True, False, True]),
        np.array([1, 2, 255], dtype=np.uint8),
        np.array([1.0, 2.0, 3.0], dtype=np.float32),
        np.array(["2020-01", "2021-01", "2022-01"], dtype="datetime64[M]"),
        objects("1", 1, 2**70),
        objects(b"b", (1, "a"), frozenset([2.5])),
        objects(datetime.date(2020, 1, 2), datetime.time(3), datetime.timedelta(1, 2)),
        objects(decimal.Decimal("1.10"), uuid.UUID(int=1), datetime.datetime(2020, 1, 2, 3)),
        objects(pd.Interval(0, 1), pd.Period("2020-01"), pd.Timestamp(1, tz="UTC")),
        objects(pd.Timedelta(1), 1j, np.str_("a")),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_keep_their_type(classes, path):
    model = cd.LRSML(tol=0.5, scale="features").fit(X, classes[y])
    loaded = through(path, model)
    assert loaded.classes_.dtype == model.classes_.dtype
    assert loaded.predict(X).tolist() == model.predict(X).tolist()


def test_several_labels_a_row(path):
    labels = np.column_stack([np.eye(3, dtype=int)[y], np.arange(36) < 4])
    model = cd.LRSML(tol=0.5, scale="features").fit(X, labels)
    assert_array_equal(through(path, model).predict(X), model.predict(X), strict=True)


def test_feature_names_and_the_output_setting_stay(path):
    frame = pd.DataFrame(X, columns=["a", "type", "<ü>", ""])
    model = cd.GMML(n_pairs=60).set_output(transform="pandas").fit(frame, y)
    loaded = through(path, model)
    pd.testing.assert_frame_equal(loaded.transform(frame), model.transform(frame))
    pd.testing.assert_frame_equal(loaded.transform(frame.iloc[:, ::-1]), model.transform(frame))


@pytest.mark.parametrize(
    "value",
    [
        float("nan"),
        float("-inf"),
        pd.NA,
        {"type": "array", 1: (2, [3])},
        np.datetime64("2020-01-01"),
        solvers.CVXPY(engine="scs", options={"eps": 1e-3}),
        solvers.ProxSSD(batch_size=7),
        model_selection.RepeatedStratifiedKFold(n_splits=2, n_repeats=3, random_state=1),
        model_selection.GroupShuffleSplit(2, test_size=0.3),
        model_selection.PredefinedSplit([0, 1, 1]),
        model_selection.LeaveOneGroupOut(),
        [(np.arange(3), np.arange(3, 5))],
    ],
    ids=lambda value: type(value).__name__,
)
def test_parameters_stay(value, path):
    model = cd.GMML(n_pairs=60).fit(X, y).set_params(unlabeled=value)
    assert repr(through(path, model).unlabeled) == repr(value)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_random_generator_goes_on_where_it_was(make, path):
    model = cd.GMML(n_pairs=60, random_state=make(3)).fit(X, y)
    assert through(path, model).random_state.normal() == model.random_state.normal()


@pytest.mark.parametrize("preprocessor", [X, lambda indices: X[indices]], ids=["rows", "function"])
def test_a_preprocessor_is_left_out_and_can_be_set_again(preprocessor, path):
    model = cd.PairClassifier(estimator=cd.GMML(), preprocessor=preprocessor).fit(PAIRS, SIGNS)
    loaded = through(path, model)
    assert model.preprocessor is preprocessor
    with pytest.raises(ValueError, match="preprocessor is None"):
        loaded.predict(PAIRS)
    assert_array_equal(loaded.set_params(preprocessor=X).predict(PAIRS), model.predict(PAIRS))


def test_what_cannot_be_stored_is_named_and_nothing_is_written(path):
    class Trace(regularizers.Trace):
        pass

    class GMML(cd.GMML):
        pass

    with pytest.raises(ValueError, match=r"estimator\.regularizer, of type Trace"):
        save(cd.MDML(regularizer=Trace(0.01), n_pairs=60, tol=0.5).fit(X, y), path)
    with pytest.raises(ValueError, match="estimator, of type GMML"):
        save(GMML(n_pairs=60).fit(X, y), path)
    colors = objects(*enum.Enum("Color", "red green blue"))
    with pytest.raises(ValueError, match=r"classes_\[0\], of type Color"):
        save(cd.LRSML(tol=0.5, scale="features").fit(X, colors[y]), path)
    with pytest.raises(NotFittedError):
        save(cd.MDML(), path)
    with pytest.raises(ValueError, match="not str"):
        save("model.cdml", path)
    assert not list(path.parent.iterdir())


def test_metadata_lasts_until_it_is_replaced_or_the_model_is_fitted_again(path):
    metadata = {"type": "float", "columns": ["ü", None], "fill": {"a": 0.1}}
    save(fitted("gmml"), path, metadata=metadata)
    loaded = pickle.loads(pickle.dumps(load(path)))
    save(loaded, path)
    assert read_metadata(path) == metadata
    save(loaded, path, metadata={"n": np.int64(3)})
    assert read_metadata(path) == {"n": 3}
    for model in (clone(loaded), loaded):
        save(model.fit(X, y), path)
        assert read_metadata(path) == {}


@pytest.mark.parametrize("metadata", [[1], {"a": {1}}, {"a": float("nan")}])
def test_metadata_must_be_json(metadata, path):
    with pytest.raises(ValueError, match="metadata must be"):
        save(fitted("gmml"), path, metadata=metadata)
