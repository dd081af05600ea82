from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from convexdml import RetrievalAdapter, load, neighbors, plots
from convexdml.cli.readers import ReadOptions, read_embeddings, read_qrels
from convexdml.evaluation import retrieval_scores
from convexdml.report import write_report
from tests.searches import unequal

RNG = np.random.default_rng(0)
DOCUMENTS = RNG.normal(size=(200, 8)).astype(np.float32)
DOCUMENTS /= np.linalg.norm(DOCUMENTS, axis=1, keepdims=True)
NOISE = RNG.normal(size=(150, 8)) * [1, 1, *[0.05] * 6]
QUERIES = (DOCUMENTS[:49:-1] + NOISE).astype(np.float32)
TRAIN, TEST = np.split(np.c_[:150, 199:49:-1], [100])
QUERY_IDS, DOCUMENT_IDS = [f"q{i}" for i in range(150)], [f"{i:04}" for i in range(200)]
FILES = "q.parquet d.parquet"


@pytest.fixture(autouse=True)
def _files(_own_folder):
    pd.DataFrame({"_id": QUERY_IDS, "text": "why", "emb": list(QUERIES)}).to_parquet("q.parquet")
    wide = pd.DataFrame(DOCUMENTS).add_prefix("x").assign(year=2020, doc_id=DOCUMENT_IDS)
    wide.to_parquet("d.parquet")
    np.save("q.npy", QUERIES)
    np.save("d.npy", DOCUMENTS)
    write("q.txt", QUERY_IDS)
    write("d.txt", ["id", *DOCUMENT_IDS])
    write("train.tsv", ["query-id\tcorpus-id\tscore", *(f"q{q}\t{d:04}\t1" for q, d in TRAIN)])
    write("test.qrels", [f"q{q} 0 {d:04} 1" for q, d in TEST])


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def judgements(text, queries="q.parquet", documents="d.parquet"):
    Path("qrels").write_text(text)
    sides = (read_embeddings(Path(name), None, "--ids") for name in (queries, documents))
    return read_qrels(Path("qrels"), ReadOptions(), *sides).rows.tolist()


@pytest.mark.parametrize(
    ("options", "parameters", "metric"),
    [
        ("", {}, "cosine"),
        ("--side query", {"side": "query"}, "inner"),
        (
            "--components 7 --normalize --seed 3",
            {"n_components": 7, "normalize": True, "random_state": 3},
            "cosine",
        ),
    ],
)
def test_the_commands_give_what_python_gives(run, options, parameters, metric):
    expected = RetrievalAdapter(**{"random_state": 0, **parameters}).fit(QUERIES, DOCUMENTS, TRAIN)
    facts = run(f"adapt {FILES} train.tsv {options} -o m --json")
    assert facts["fit"]["status"] == "optimal"
    assert facts["held_out"] == expected.held_out_
    assert facts["documents"]["set_aside"] == ["year"]
    np.testing.assert_allclose(load("m").matrix_, expected.matrix_)

    facts = run(f"evaluate m {FILES} test.qrels --json")
    mapped = expected.transform_queries(QUERIES), expected.transform_documents(DOCUMENTS)
    frozen, adapted = ([s[key] for s in facts["scores"].values()] for key in ("frozen", "adapted"))
    assert frozen == pytest.approx(retrieval_scores(QUERIES, DOCUMENTS, TEST, metric=metric))
    assert adapted == pytest.approx(retrieval_scores(*mapped, TEST, metric=expected.metric_))
    assert adapted[0] > frozen[0]
    assert not facts["is_training_data"]
    assert "too hopeful" in run(f"evaluate m {FILES} train.tsv")

    run("transform m q.parquet --as queries -o out.parquet")
    written = pd.read_parquet("out.parquet")
    assert list(written.columns) == ["_id", "text", "emb"]
    assert list(written["_id"]) == QUERY_IDS
    np.testing.assert_allclose(np.stack(written["emb"]), mapped[0], atol=1e-6)

    for files in (FILES, f"{FILES} train.tsv", "q.npy d.npy"):
        assert run(f"verify m {files} --json")["verification"]["passed"]
    assert "cannot verify" in run(f"verify m {FILES} test.qrels", 2)


def test_ids_from_files_stay_text_and_are_carried_along(run):
    output = run("adapt q.npy d.npy train.tsv --query-ids q.txt --document-ids d.txt -o m")
    for part in ("the file d.txt", "100 of 150", "Adapting helps", "(optimal)", "Euclidean"):
        assert part in output
    for data in ("d.npy --ids d.txt", "d.parquet"):
        run(f"transform m {data} -o out.csv")
        written = pd.read_csv("out.csv", dtype={"id": str, "doc_id": str})
        assert list(written.iloc[:, -9]) == DOCUMENT_IDS
        expected = load("m").transform_documents(DOCUMENTS)
        np.testing.assert_allclose(written.iloc[:, -8:], expected, atol=1e-6)


def test_an_adapter_of_queries_maps_no_documents(run):
    run(f"adapt {FILES} train.tsv --side query -o m")
    assert "add --as queries" in run("transform m d.npy -o out.npy", 2)
    assert "Index them unmapped" in run("transform m d.npy --as documents -o out.npy", 2)
    assert "the documents of its fit" in run("transform m d.npy --as queries -o out.npy", 2)
    assert not Path("out.npy").exists()


@pytest.mark.parametrize(
    "text",
    [
        "q1 0 0007 2\nq2 0 0010 0\nq2 0 0003 1\n",
        "q1\tQ0\t0007\t2\nq2\tQ0\t0010\t0\nq2\tQ0\t0003\t1\n",
        "q1 0\t0007  2\r\nq2 0\t0010  0\r\nq2 0\t0003  1",
        "query-id\tcorpus-id\tscore\nq1\t0007\t2\nq2\t0010\t0\nq2\t0003\t1\n",
        "q1,0007,2\nq2,0010,0\nq2,0003,1\n",
        "Frage;Antwort;Note\nq1;0007;2,0\nq2;0010;0,0\nq2;0003;1,0\n",
        ",grade,doc_id,query_id\n0,2,0007,q1\n1,0,0010,q2\n2,1,0003,q2\n",
        "qid,iteration,docno,rel\nq1,0,0007,2\nq2,0,0010,0\nq2,0,0003,1\n",
    ],
)
def test_each_form_of_judgements_is_read(text):
    assert judgements(text) == [[1, 7, 2], [2, 10, 0], [2, 3, 1]]


@pytest.mark.parametrize("header", ["", "a,b\n"])
def test_judgements_need_no_grades_and_no_ids(header):
    expected = [[1, 7, 1], [0, 3, 1]]
    assert judgements(f"{header}q1,0007\nq0,0003\n") == expected
    assert judgements(f"{header}1,7\n0,3\n", "q.npy", "d.npy") == expected


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["q1,0007", "q2,7"], "row 2: the document '7' is not in d.parquet"),
        (["q999,0007", "q2,0007"], "row 1: the query 'q999' is not in q.parquet"),
        (["q1,0007,high", "q2,0008,1"], "row 1, column '3': the grade 'high'"),
        (["q1,0007,0", "q2,0008,0"], "No query of bad has a relevant document"),
        (["q1,0007", "q2,0008"], "Too few judgements: 2 queries"),
        (["q1 Q0 0007 1 0.9 run", "q1 Q0 0008 2 0.8 run"], "TREC's four"),
        (["query,document"], "no rows"),
        (["x" * 200_000], "too long for a judgement"),
        (["Judged in May", "q1,0007", "q2,0008"], "give --header ROW"),
        (['{"q1": {"0007": 1}}'], "is JSON"),
    ],
)
def test_bad_judgements_name_their_fault(run, lines, cause):
    write("bad", lines)
    assert cause in run(f"adapt {FILES} bad -o m", 2)
    assert not Path("m").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("q.npy d.parquet train.tsv", "numbered from 0 to 149"),
        (
            "q.npy d.parquet train.tsv --query-ids twice.txt",
            "rows 2 and 150 have the same id, 'q1'",
        ),
        ("q.npy d.parquet train.tsv --query-ids d.txt", "one id for each of the 150 rows"),
        (f"{FILES} train.tsv --query-ids name", "Its columns are '_id', 'text'"),
        ("q.parquet narrow.npy train.tsv", "8 columns, but the documents of narrow.npy have 5"),
        ("q.parquet gap.npy train.tsv", "gap.npy, row 4: the embedding"),
        (f"train.tsv {FILES}", "The order of the files"),
        (f"{FILES} train.tsv --side query --components 4", "--components needs --side both"),
    ],
)
def test_bad_embeddings_name_their_fault(run, arguments, cause):
    write("twice.txt", [*QUERY_IDS[:-1], "q1"])
    np.save("narrow.npy", DOCUMENTS[:, :5])
    np.save("gap.npy", np.where(np.arange(200)[:, None] == 3, np.nan, DOCUMENTS))
    assert cause in run(f"adapt {arguments} -o m", 2)


def test_a_useless_adapter_and_its_unanswered_queries_are_named(run):
    write("random.csv", [*(f"{q},{d},1" for q, d in enumerate(range(40))), "77,3,0"])
    output = run("adapt q.npy d.npy random.csv -o m")
    assert "no relevant document, and are left out: '77'" in output
    assert "Warning" not in output
    assert output.count("No clear gain") == 1
    assert "kept the frozen embeddings" in run("verify m q.npy d.npy", 1)


def test_progress_leaves_the_json_whole(run, monkeypatch):
    monkeypatch.setattr("convexdml.cli._fitting.shows_progress", lambda: True)
    assert run(f"adapt {FILES} train.tsv -o m --json")["fit"]["status"] == "optimal"
    assert "gap=" in run(f"adapt {FILES} train.tsv -o m")
    assert not load("m").verbose


def test_neighbors_ranks_the_documents_by_their_ids(run):
    run(f"adapt {FILES} train.tsv -o m")
    run("neighbors m q.parquet --gallery d.parquet -k 2 -o ranked.parquet")
    ranked, expected = (
        pd.read_parquet("ranked.parquet"),
        neighbors(load("m"), QUERIES, DOCUMENTS, 2),
    )
    assert ranked.query__id.tolist() == np.repeat(QUERY_IDS, 2).tolist()
    assert ranked.neighbor_doc_id.tolist() == [DOCUMENT_IDS[row] for row in expected.neighbor_row]
    assert "predicts nothing" in run("predict m q.parquet --gallery d.parquet -o out.csv", 2)


def test_each_kind_of_model_refuses_what_is_for_the_other(run, fitted):
    assert "takes no --as" in run("transform m plants.csv --as queries -o out.csv", 2)
    assert "no file after DATA" in run("evaluate m plants.csv plants.csv", 2)
    adapter = RetrievalAdapter(random_state=0).fit(QUERIES, DOCUMENTS, TRAIN)
    adapter.save("a")
    assert "takes no --report" in run(f"verify a {FILES} --report page.html", 2)
    assert "QUERIES DOCUMENTS QRELS" in run("evaluate a q.parquet", 2)
    np.save("narrow.npy", DOCUMENTS[:, :5])
    assert "was fitted to 8" in run("transform a narrow.npy -o out.npy", 2)
    with pytest.raises(ValueError, match="RetrievalAdapter does not have"):
        write_report("page.html", adapter, QUERIES, None)
    with pytest.raises(ValueError, match="RetrievalAdapter does not have"):
        plots.before_after(adapter, QUERIES)


def test_a_column_of_another_name_is_never_taken_for_grades_unsaid(run):
    write("negatives.csv", ["query,positive,negative", *(f"{q},{d},{q}" for q, d in TRAIN)])
    assert "may not hold grades" in run("adapt q.npy d.npy negatives.csv -o m", code=2)
    write("marks.csv", ["query,doc,mark", *(f"{q},{d},{1 + q % 2}" for q, d in TRAIN)])
    assert "'mark' is taken as the grade" in run("adapt q.npy d.npy marks.csv -o m")


ODD_IDS = [
    "<dbpedia:X>",
    '"A"_b',
    "#7",
    "Average",
    "Total",
    "a,b;c",
    '"q"',
    "NA",
    "1.0",
    "@relation",
]


@pytest.mark.parametrize("layout", ["{} 0 {} 1", "{}\tQ0  {}\t1 ", "{}\t{}\t1", "{} {}"])
@pytest.mark.parametrize("shift", range(len(ODD_IDS)))
def test_ids_are_taken_as_they_are_written(layout, shift):
    ids = [*ODD_IDS[shift:], *ODD_IDS[:shift]]
    np.save("odd.npy", DOCUMENTS[: len(ids)])
    write("odd.txt", ids)
    side = read_embeddings(Path("odd.npy"), "odd.txt", "--ids")
    assert list(side.ids()) == ids
    write("qrels", [layout.format(name, name) for name in ids])
    qrels = read_qrels(Path("qrels"), ReadOptions(), side, side)
    assert qrels.rows.tolist() == [[row, row, 1] for row in range(len(ids))]
    assert len(qrels.own_copies) == 0


@pytest.mark.parametrize("separator", ["\t", ",", ";", " "])
def test_ids_with_spaces_and_quotes_are_read_as_pandas_writes_them(separator):
    ids = ["query 1", 'say "hi"', "a, b", "plain"]
    pd.DataFrame({"id": ids, "emb": list(DOCUMENTS[:4])}).to_parquet("odd.parquet")
    text = pd.DataFrame({"query": ids, "doc": ids[::-1]}).to_csv(sep=separator, index=False)
    assert judgements(text, "odd.parquet", "odd.parquet") == [[n, 3 - n, 1] for n in range(4)]


def test_judgements_and_ids_may_be_parquet():
    pd.DataFrame({"id": QUERY_IDS}).to_parquet("ids.parquet")
    pd.DataFrame({"query-id": ["q1"], "corpus-id": ["0007"], "score": [2]}).to_parquet("qrels")
    queries = read_embeddings(Path("q.npy"), "ids.parquet", "--ids")
    documents = read_embeddings(Path("d.parquet"), None, "--ids")
    assert read_qrels(Path("qrels"), ReadOptions(), queries, documents).rows.tolist() == [[1, 7, 2]]


def test_a_line_that_is_cut_short_is_named_and_never_skipped(run):
    write("bad", [*(f"q{q} 0 {d:04} 1" for q, d in TRAIN), "q120 0 0003"])
    assert "row 101 has 3 cell(s), but row 1 has 4" in run(f"adapt {FILES} bad -o m", 2)


def test_a_few_unknown_documents_count_as_not_found(run):
    lines = [f"q{q} 0 {d:04} 1" for q, d in TRAIN]
    write("lacking", [*lines, "q120 0 lost 1", "q999 0 0001 1"])
    facts = run(f"adapt {FILES} lacking -o m --json")
    assert facts["qrels"]["unknown_documents"] == ["lost"]
    assert facts["qrels"]["unknown_queries"] == ["q999"]
    assert "covers 100 queries" in load("m").result_.message
    assert run(f"verify m {FILES} lacking --json")["verification"]["passed"]
    lacking, whole = (
        run(f"evaluate m {FILES} {n} --json")["scores"] for n in ("lacking", "train.tsv")
    )
    for name, scores in whole.items():
        assert lacking[name] == pytest.approx({key: s * 100 / 101 for key, s in scores.items()})


def test_one_row_number_out_of_range_is_an_error(run):
    write("from_1.csv", [f"{q + 1},{d + 1}" for q, d in TRAIN])
    assert "numbered from 0 to 199" in run("adapt q.npy d.npy from_1.csv -o m", 2)


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_query_never_finds_its_own_copy(run, has_ids):
    # Each query is far from the others, so only its own copy could come before its answer.
    rows = np.r_[np.c_[QUERIES[100:], np.eye(50) * 9], np.c_[DOCUMENTS, np.zeros((200, 50))]]
    rows[50 + TEST[:, 1], 8:] = np.eye(50) * 9
    ids = [f"t{row}" for row in range(250)] if has_ids else range(250)
    np.save("corpus.npy", rows)
    np.save("asked.npy", rows[:50])
    write("corpus.txt", ids)
    write("asked.txt", ids[:50])
    write("qrels", [f"{ids[q - 100]}\t{ids[50 + d]}\t1" for q, d in TEST])
    files = "asked.npy corpus.npy qrels"
    files += " --query-ids asked.txt --document-ids corpus.txt" * has_ids
    facts = run(f"adapt {files} -o m --json")
    assert (facts["qrels"]["n_own_copies"], facts["held_out"]["frozen"]) == (50, 1)
    assert run(f"evaluate m {files} --json")["scores"]["ndcg_at_10"] == {"frozen": 1, "adapted": 1}


def test_a_validation_file_gives_what_python_gives(run):
    expected = RetrievalAdapter(random_state=0).fit(QUERIES, DOCUMENTS, TRAIN, validation=TEST)
    facts = run(f"adapt {FILES} train.tsv --validation test.qrels -o m --json")
    assert facts["held_out"] == expected.held_out_
    assert facts["validation"]["n_queries"] == facts["held_out"]["n_queries"] == 50
    assert "training queries too" in run(f"adapt {FILES} train.tsv --validation train.tsv -o m", 2)
    run(f"adapt {FILES} train.tsv --validation test.qrels -o test.qrels", 2)


@pytest.mark.parametrize(("search", "way"), [("inner", "inner product"), ("cosine", "cosine")])
def test_kept_embeddings_are_written_unchanged_with_their_search(run, search, way):
    queries, documents, qrels = unequal(search, noise=0)
    np.save("q.npy", queries)
    np.save("d.npy", documents)
    write("qrels", [f"{q},{d}" for q, d in qrels])
    run("adapt q.npy d.npy qrels -o m")
    assert f"search by {way}." in run("transform m d.npy -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), documents)
    facts = run("evaluate m q.npy d.npy qrels --json")
    assert facts["frozen_metric"] == search
    assert facts["scores"]["ndcg_at_10"] == {"frozen": 1, "adapted": 1}
