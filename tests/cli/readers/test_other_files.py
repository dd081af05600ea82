from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

from convexdml import load
from convexdml.cli.readers import InputError, ReadOptions, read_table, training_dataset

FEATURES = ["length", "width", "mass"]


def read(name, label, **options):
    return training_dataset(read_table(Path(name), ReadOptions(**options)), label)


def write_sheets(sheets, **options):
    with pd.ExcelWriter("book.xlsx", engine="xlsxwriter") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, **options)


def test_a_table_is_found_in_a_workbook(plants):
    write_sheets(
        {"About": pd.DataFrame({"Notes": ["Spring"]}), "Data": plants}, startrow=2, startcol=1
    )
    dataset = read("book.xlsx", "species")
    np.testing.assert_array_equal(dataset.X, plants[FEATURES])
    assert dataset.carried["id"].to_list() == plants["id"].to_list()
    assert dataset.table.cells.index[0] == 4


def test_two_tables_in_a_workbook_are_asked_about(plants):
    write_sheets({"2023": plants, "2024": plants[:9]})
    with pytest.raises(InputError, match=r"'2023', '2024'.*--sheet"):
        read("book.xlsx", "species")
    assert len(read("book.xlsx", "species", sheet="2024").X) == 9


def test_in_a_sheet_only_text_can_have_thousands_points():
    columns = {"a": [1.234, 2.345, 3.456], "b": ["1.234", "2.345,5", "7"], "y": list("uuv")}
    write_sheets({"Data": pd.DataFrame(columns)})
    assert read("book.xlsx", "y").X[0].tolist() == [1.234, 1234]


def test_parquet_keeps_its_index_and_spreads_embeddings(plants):
    frame = plants[["id", "species"]].assign(
        vector=list(plants[FEATURES].to_numpy()), seen=pd.Timestamp("2024-01-02")
    )
    frame.astype({"species": "category"}).set_index("id").to_parquet("p")
    dataset = read("p", "species")
    np.testing.assert_array_equal(dataset.encoded.rows, plants[FEATURES].assign(seen=19724))
    assert dataset.set_aside == {"id": "id"}


def test_arff_with_comments_texts_dates_and_gaps():
    Path("a").write_text(
        "% About\n@RELATION\tr\n@attribute name string\n@attribute seen date 'yyyy-MM-dd'\n"
        "@ATTRIBUTE\t'the size' REAL\n@attribute kind {'a b',c}\n@data\n"
        "u,2020-01-01,1.5,'a b'\nv,2020-01-02,?,c\nw,2020-01-03,2.5,c\n"
    )
    dataset = read("a", "kind")
    assert dataset.encoded.rows.tolist() == [[18262, 1.5], [18263, 2], [18264, 2.5]]
    assert dataset.y.tolist() == ["a b", "c", "c"]


@pytest.mark.parametrize("zero_based", [True, False])
def test_svmlight_features_keep_their_places_when_some_are_absent(plants, run, zero_based):
    X = plants[FEATURES].to_numpy()
    dump_svmlight_file(X, np.arange(48) % 3, "train", zero_based=zero_based)
    dump_svmlight_file(X * [0, 1, 0], np.arange(48) % 3, "test", zero_based=zero_based)
    assert run("fit train --method gmml -o m --json")["data"]["n_features"] == 3
    run("transform m test -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), load("m").transform(X * [0, 1, 0]))


def test_numpy_files(plants):
    X, y = plants[FEATURES].to_numpy(), plants["species"].to_numpy(dtype=str)
    sparse = scipy.sparse.csr_array(X)
    np.save("X.npy", X)
    np.save("y.npy", y)
    plants["species"].to_csv("y.csv", index=False)
    np.savez("dense.npz", X=X, y=y, is_test=np.arange(48) > 40)
    scipy.sparse.save_npz("sparse.npz", sparse.tocoo())
    parts = {name: getattr(sparse, name) for name in ("data", "indices", "indptr", "shape")}
    np.savez("parts.npz", y=y, **parts)
    labels = {"X.npy": "y.npy", "dense.npz": "y", "sparse.npz": "y.csv", "parts.npz": "y"}
    for name, label in labels.items():
        dataset = read(name, label)
        np.testing.assert_array_equal(scipy.sparse.csr_array(dataset.X).toarray(), X)
        np.testing.assert_array_equal(dataset.y, y)
    assert list(read("dense.npz", "y").set_aside) == ["is_test"]


def test_pickled_arrays_are_not_loaded():
    np.save("objects.npy", np.array([[1, "a"]], dtype=object))
    with pytest.raises(InputError, match="Python objects"):
        read("objects.npy", "last")


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "npy", "npz"])
def test_a_file_that_is_cut_short_says_so(plants, suffix):
    write_sheets({"Data": plants})
    plants.to_parquet("book.parquet")
    np.save("book.npy", plants[FEATURES])
    np.savez("book.npz", X=plants[FEATURES])
    path = Path(f"book.{suffix}")
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="damaged or cut short"):
        read(path, "last")
