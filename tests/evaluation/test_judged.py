import numpy as np
import pytest
import pytrec_eval
from scipy.spatial.distance import cdist

from convexdml._kernels import gallery, nearest
from convexdml.evaluation import retrieval_scores


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "inner"])
@pytest.mark.parametrize(("seed", "k"), [(0, 1), (1, 3), (2, 10), (3, 100)])
def test_the_scores_are_those_of_trec_eval(monkeypatch, metric, seed, k):
    monkeypatch.setattr(gallery, "_BLOCK_ENTRIES", 100)
    monkeypatch.setattr(nearest, "_LONGEST_TILE", 15)
    rng = np.random.default_rng(seed)
    queries, documents = rng.normal(size=(20, 3)), rng.normal(size=(40, 3))
    if metric != "cosine":
        # Whole numbers tie exactly.
        queries, documents = queries.round(), documents.round()
    cells = rng.choice(18 * 40, 150, replace=False)
    qrels = np.column_stack([*np.divmod(cells, 40), rng.integers(4, size=150)])
    scores = queries @ documents.T if metric == "inner" else -cdist(queries, documents, metric)
    judged = {f"{q}": {} for q, _, grade in qrels if grade}
    for query, document, grade in qrels:
        judged.get(f"{query}", {})[f"{document:02}"] = int(grade)
    run = {q: {f"{d:02}": float(s) for d, s in enumerate(scores[int(q)])} for q in judged}
    names = f"ndcg_cut_{k}", "recip_rank", f"recall_{k}"
    each = pytrec_eval.RelevanceEvaluator(judged, set(names)).evaluate(run).values()
    expected = [np.mean([query[name] for query in each]) for name in names]
    assert retrieval_scores(queries, documents, qrels, k=k, metric=metric) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("metric", ["euclidean", "inner"])
def test_unknown_and_excluded_documents_score_as_in_trec_eval(metric):
    rng = np.random.default_rng(0)
    queries, documents = rng.normal(size=(20, 3)).round(), rng.normal(size=(30, 3)).round()
    cells = np.column_stack(np.divmod(rng.choice(20 * 30, 250, replace=False), 30))
    exclude, qrels = cells[:150], np.c_[cells[150:], rng.integers(1, 4, size=100)]
    qrels[(qrels[:, 0] == 3) | (rng.random(100) < 0.25), 1] = -1
    scores = queries @ documents.T if metric == "inner" else -cdist(queries, documents)
    judged = {f"{q}": {} for q in qrels[:, 0]}
    for row, (query, document, grade) in enumerate(qrels):
        judged[f"{query}"][f"lost{row}" if document < 0 else f"{document:02}"] = int(grade)
    run = {q: {f"{d:02}": float(s) for d, s in enumerate(scores[int(q)])} for q in judged}
    for query, document in exclude:
        run.get(f"{query}", {}).pop(f"{document:02}", None)
    names = "ndcg_cut_10", "recip_rank", "recall_10"
    each = pytrec_eval.RelevanceEvaluator(judged, set(names)).evaluate(run).values()
    assert retrieval_scores(
        queries, documents, qrels, metric=metric, exclude=exclude
    ) == pytest.approx([np.mean([query[name] for query in each]) for name in names])


def test_of_two_tied_documents_the_later_row_ranks_first():
    ranks = [1 / retrieval_scores(np.ones((1, 2)), np.ones((3, 2)), [[0, d]]).mrr for d in range(3)]
    assert ranks == pytest.approx([3, 2, 1])


@pytest.mark.parametrize(
    ("exclude", "message"),
    [([[0, 1]], "judged relevant"), ([[0, -1]], "not a row"), ([[0, 2, 1]], "rows of")],
)
def test_bad_exclusions_name_their_fault(exclude, message):
    with pytest.raises(ValueError, match=message):
        retrieval_scores(np.ones((4, 2)), np.ones((5, 2)), [[0, 1]], exclude=exclude)


def test_repeats_an_offset_and_half_precision_change_nothing():
    rng = np.random.default_rng(0)
    queries, documents = rng.normal(size=(2, 30, 4)).astype(np.float16)
    qrels = np.column_stack([np.arange(30), np.arange(30), np.full(30, 2)])
    plain = retrieval_scores(queries, documents, qrels[:, :2], metric="euclidean")
    far = (np.float64(rows) + 1e9 for rows in (queries, documents))
    assert (
        retrieval_scores(*far, np.r_[qrels * [1, 1, 0], qrels, qrels], metric="euclidean") == plain
    )


@pytest.mark.parametrize(
    ("width", "qrels", "message"),
    [
        (3, [[0, 0]], "queries have 2 columns, but the documents have 3"),
        (2, [0, 1], "rows of"),
        (2, [["q1", "d1"]], "row numbers, not ids"),
        (2, [[0, 0], [4, 0]], r"qrels\[1, 0\] = 4 is not a row of the 4 queries"),
        (2, [[0, -1]], "not a row of the 5 documents"),
        (2, [[0, 0], [1, 1], [2, -2]], "not a row of the 5 documents"),
        (2, [[0, 0.5]], "not a row of the 5 documents"),
        (2, [[0, 0, 0]], "No query has a relevant document"),
        (2, [[0, 0, np.nan]], "NaN"),
    ],
)
def test_bad_judgements_name_their_fault(width, qrels, message):
    with pytest.raises(ValueError, match=message):
        retrieval_scores(np.ones((4, 2)), np.ones((5, width)), qrels)
