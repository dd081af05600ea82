"""`append_to_encoder`, on an encoder that is built here. It runs where the library is installed."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convexdml import RetrievalAdapter
from convexdml.export import append_to_encoder
from tests.searches import nearest, unequal

pytestmark = pytest.mark.filterwarnings("ignore:No clear gain")


def encoder_of(vectors, dtype="float32", **options):
    """Return an encoder that gives a row of `vectors` for the text of its number."""
    library = pytest.importorskip("sentence_transformers")
    import tokenizers
    import torch

    words = tokenizers.models.WordLevel({f"{row}": row for row in range(len(vectors))}, "0")
    table = library.sentence_transformer.modules.StaticEmbedding(
        tokenizers.Tokenizer(words), torch.tensor(vectors, dtype=getattr(torch, dtype))
    )
    return library.SentenceTransformer(modules=[table], device="cpu", **options)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("search", "noise", "options", "truncate_dim"),
    [
        ("cosine", 2, {}, None),
        ("cosine", 0, {}, None),
        ("inner", 2, {}, None),
        ("euclidean", 2, {"n_components": 6}, None),
        ("cosine", 2, {"normalize": True}, 7),
        ("cosine", 2, {"side": "query"}, None),
        ("inner", 2, {"side": "query"}, 7),
    ],
)
def test_the_encoder_ranks_as_the_adapter_does(
    search, noise, options, truncate_dim, dtype, tmp_path
):
    *sides, qrels = unequal(search, noise)
    encoder = encoder_of(np.vstack(sides), dtype, truncate_dim=truncate_dim)
    asked, corpus = list(map(str, range(400))), list(map(str, range(400, 700)))
    queries, documents = encoder.encode_query(asked), encoder.encode_document(corpus)
    adapter = RetrievalAdapter(random_state=0, **options).fit(queries, documents, qrels)
    mapped = adapter.transform_queries(queries), adapter.transform_documents(documents)
    append_to_encoder(adapter, encoder)
    encoded = encoder.encode_query(asked), encoder.encode_document(corpus)
    assert_array_equal(encoder.similarity(*encoded).argmax(1), nearest(*mapped, adapter.metric_))
    assert_allclose(np.vstack(encoded), np.vstack(mapped), atol=1e-5)

    encoder.save(str(tmp_path), create_model_card=False)
    loaded = type(encoder)(str(tmp_path), device="cpu", local_files_only=True)
    assert loaded.similarity_fn_name == encoder.similarity_fn_name
    again = np.vstack([loaded.encode_query(asked), loaded.encode_document(corpus)])
    assert_allclose(again, np.vstack(mapped), atol=1e-5 if dtype == "float32" else 0.1)


def test_errors_say_what_to_do(monkeypatch):
    adapter = RetrievalAdapter(random_state=0).fit(*unequal("inner", 0))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)
        with pytest.raises(ImportError, match="pip install"):
            append_to_encoder(adapter, None)
    with pytest.raises(ValueError, match="gives 5 columns, but the estimator was fitted to 8"):
        append_to_encoder(adapter, encoder_of(np.eye(5)))
