"""Adapters, and their outputs: ``python -m tests.compatibility.adapters VERSION``.

Run it with that release. The folder stands for users' files, so it is never written again.
"""

import gzip
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np

from convexdml import RetrievalAdapter, export

_rng = np.random.default_rng(0)
DOCUMENTS = _rng.normal(size=(60, 4))
QUERIES = DOCUMENTS + _rng.normal(size=(60, 4)) * [2, 0.1, 0.1, 0.1]
OPTIONS = {
    "both": {},
    "query": {"side": "query"},
    "short": {"n_components": 3},
    "unit": {"normalize": True},
    "kept": {"max_time": 0},
    "kept_query": {"max_time": 0, "side": "query"},
    "kept_short": {"max_time": 0, "n_components": 3},
}


def outputs(adapter):
    matrix, metric = export.to_matrix(adapter)
    index = export.to_faiss(adapter)
    index.add(np.float32(DOCUMENTS))
    return {
        "queries": adapter.transform_queries(QUERIES[:5]),
        "documents": adapter.transform_documents(DOCUMENTS[:5]),
        "matrix": matrix,
        "metrics": np.array([adapter.metric_, metric]),
        "neighbors": index.search(np.float32(QUERIES[:5]), 5)[1],
    }


if __name__ == "__main__":
    folder = Path(__file__).resolve().with_name(f"adapters_{sys.argv[1]}")
    folder.mkdir()
    warnings.simplefilter("ignore")
    expected = {}
    for name, options in OPTIONS.items():
        model = RetrievalAdapter(random_state=0, **options).fit(QUERIES, DOCUMENTS, np.c_[:60, :60])
        assert (model.result_ is None) == name.startswith("kept")
        model.save(folder / f"{name}.cdml")
        (folder / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model)))
        expected |= {f"{name}.{key}": value for key, value in outputs(model).items()}
    np.savez_compressed(folder / "expected.npz", **expected)
