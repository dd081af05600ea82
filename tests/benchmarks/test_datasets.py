import gzip

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA

from solvers import datasets
from solvers.workloads import WORKLOADS

LOADERS = {name: workload.load for name, workload in WORKLOADS.items()} | {
    "letter": datasets.letter
}


def write_counts(path, labels, **extra):
    dense = np.random.default_rng(0).poisson(0.7, size=(len(labels), 20))
    counts = sparse.csr_array(dense)
    parts = {key: getattr(counts, key) for key in ("data", "indices", "indptr", "shape")}
    np.savez(path, y=labels, **parts, **extra)
    return dense


def write_idx(path, values):
    header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
    path.write_bytes(gzip.compress(header + values.astype(np.uint8).tobytes()))


def test_small_has_unit_mean_squared_distance(tmp_path):
    split = datasets.small(tmp_path)
    assert split.train.shape == (1797, 50)
    assert split.test is None
    assert pdist(split.train, "sqeuclidean").mean() == pytest.approx(1)


@pytest.mark.parametrize("name", ["har", "letter"])
def test_standard_splits(tmp_path, name):
    X = np.array([[1], [2], [3]], dtype=np.uint8)
    np.savez(tmp_path / f"{name}.npz", X=X, y=[7, 8, 9], is_test=[False, True, False])
    split = LOADERS[name](tmp_path, 0)
    assert split.train.dtype == split.test.dtype == np.float64
    assert (split.train.tolist(), split.train_labels.tolist()) == ([[1], [3]], [7, 9])
    assert (split.test.tolist(), split.test_labels.tolist()) == ([[2]], [8])


def test_reuters_28_caps_each_of_the_largest_classes(tmp_path):
    write_counts(tmp_path / "reuters.npz", np.repeat(np.arange(30), [2, 3, 50] + [9] * 27))
    split = datasets.reuters_28(tmp_path)
    assert np.bincount(split.train_labels).tolist() == [0, 0, 30] + [6] * 27
    assert np.bincount(split.test_labels).tolist() == [0, 0, 20] + [3] * 27
    assert (split.train.format, split.train.dtype) == ("csr", np.float64)
    assert_allclose(np.linalg.norm(split.train.toarray(), axis=1), 1)
    assert (datasets.reuters_28(tmp_path).train != split.train).nnz == 0
    assert (datasets.reuters_28(tmp_path, seed=1).train != split.train).nnz > 0


def test_news_weights_come_from_the_training_rows(tmp_path):
    is_test = np.arange(200) >= 150
    counts = write_counts(tmp_path / "news20.npz", np.arange(200) % 2, is_test=is_test)
    weighted = counts[is_test] * (1 + np.log(151 / (1 + (counts[:150] > 0).sum(axis=0))))
    expected = weighted / np.linalg.norm(weighted, axis=1, keepdims=True)
    assert_allclose(datasets.news_1500(tmp_path).test.toarray(), expected)


def test_news_trains_on_75_a_class(tmp_path):
    write_counts(tmp_path / "news20.npz", np.arange(200) % 2, is_test=np.arange(200) >= 180)
    assert np.bincount(datasets.news_1500(tmp_path).train_labels).tolist() == [75, 75]


def test_reuters_1000_drops_tiny_classes(tmp_path, monkeypatch):
    write_counts(tmp_path / "reuters.npz", np.repeat([0, 1, 2], [2, 3, 37]))
    with pytest.raises(ValueError, match="has 40 documents"):
        datasets.reuters_1000(tmp_path)
    monkeypatch.setattr(datasets, "_REUTERS_ROWS", (30, 10))
    monkeypatch.setattr(datasets, "_REUTERS_TERMS", 12)
    monkeypatch.setattr(datasets, "_REUTERS_COMPONENTS", 5)
    split = datasets.reuters_1000(tmp_path)
    assert (split.train.shape, split.test.shape) == ((30, 5), (10, 5))
    assert np.bincount(np.r_[split.train_labels, split.test_labels]).tolist() == [0, 3, 37]


def test_sparse_pca_matches_sklearn():
    train, test = np.split(np.random.default_rng(0).poisson(0.7, (40, 50)).astype(float), [30])
    ours = datasets.sparse_pca(sparse.csr_array(train), sparse.csr_array(test), 5)
    pca = PCA(5, svd_solver="full").fit(train)
    assert_allclose(np.abs(ours[0]), np.abs(pca.transform(train)))
    assert_allclose(cdist(*ours), cdist(pca.transform(train), pca.transform(test)))


def test_fashion_reads_idx_files(tmp_path):
    images = np.arange(12).reshape(3, 2, 2) * 20
    for part, n_rows in (("train", 3), ("t10k", 2)):
        write_idx(tmp_path / f"{part}-images-idx3-ubyte.gz", images[:n_rows])
        write_idx(tmp_path / f"{part}-labels-idx1-ubyte.gz", np.arange(n_rows))
    split = datasets.fashion(tmp_path)
    assert_array_equal(split.train, images.reshape(3, 4) / 255)
    assert (split.test.shape, split.test_labels.tolist()) == ((2, 4), [0, 1])
    write_idx(tmp_path / "t10k-labels-idx1-ubyte.gz", images)
    with pytest.raises(ValueError, match=r"t10k-labels.*wrong header"):
        datasets.fashion(tmp_path)


@pytest.mark.parametrize("name", sorted(set(LOADERS) - {"small"}))
def test_a_missing_file_is_named_with_its_layout(tmp_path, name):
    with pytest.raises(ValueError, match=r"\.(npz: expected .* y|gz: expected .* idx)"):
        LOADERS[name](tmp_path, 0)


def test_a_damaged_archive_is_named(tmp_path):
    np.savez(tmp_path / "har.npz", X=[[1]], y=[1])
    (tmp_path / "letter.npz").write_text("not an archive")
    for name in ("har", "letter"):
        with pytest.raises(ValueError, match=rf"{name}\.npz.*X, y, is_test"):
            LOADERS[name](tmp_path, 0)
